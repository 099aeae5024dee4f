from slicewise_placement.shell.node_throttle import NodeThrottle
from slicewise_placement.state.records import NodeRecord


def nodes_of(count):
    return {f"n{number}": NodeRecord(f"n{number}", "journal", 1) for number in range(count)}


def test_a_calm_pool_shows_every_node_after_a_takeover_and_then_each_change():
    throttle = NodeThrottle(nodes_of(3), now_s=0)
    assert throttle.due([], now_s=0) == ["n0", "n1", "n2"]
    assert (throttle.due(["n1"], now_s=0), throttle.due([], now_s=0), throttle.behind) == (["n1"], [], False)


def test_a_busy_pool_shows_each_node_about_once_in_ten_seconds():
    nodes = nodes_of(1000)
    throttle = NodeThrottle(nodes, now_s=0)
    shown = [name for tenth in range(100) for name in throttle.due(nodes, now_s=tenth / 10)]
    assert set(shown) == set(nodes)
    assert len(shown) <= 1200


def test_a_node_that_is_new_lost_or_gone_does_not_wait_its_turn():
    nodes = nodes_of(1000)
    throttle = NodeThrottle(nodes, now_s=0)
    throttle.due([], now_s=0)
    nodes["new"], nodes["n900"].lost_s = NodeRecord("new", "journal", 1), 0
    del nodes["n901"]
    assert throttle.due(["n899", "n900", "n901", "new"], now_s=0) == ["n900", "n901", "new"]
    assert throttle.behind
