"""The quick way of decoding accepts nothing that the careful way refuses."""

import pytest

from slicewise.errors import BadInput
from slicewise.events.codec import Decoder
from slicewise.events.inbox import Inbox, Tick

decode = Decoder(Inbox)
ADMITTED = b'"pool":"p","tenant":"t","id":"i","origin":"o","digest":"d"'


def test_a_type_inside_another_field_is_not_the_events():
    event = decode(b'{%s,"spec":{"command":["x"],"env":{"type":"tick"}},"type":"admitted"}' % ADMITTED)
    assert event.spec.env == {"type": "tick"}
    assert decode(b'{"pool": "p", "type": "tick"}') == decode(b'{"pool":"p","type":"tick"}') == Tick(pool="p")


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (b'{"pool":"p","other":{"type":"tick"}}', "type must be a string"),
        (b'{"pool":"p","type":"tick","version":2}', "newer than this slicewise"),
        (b'{"type":"tick"}', "pool is missing"),
        (b'{"pool":"p","type":"tick"} x', "not valid JSON"),
        (b'{"type":"admitted",%s,"spec":{"command":["x"],"time_limit_s":NaN}}' % ADMITTED, "not valid JSON"),
    ],
)
def test_bad_events_are_explained(value, message):
    with pytest.raises(BadInput, match=message):
        decode(value)
