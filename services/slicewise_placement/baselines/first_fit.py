"""The first GPU with a legal start, and its lowest."""

from slicewise_placement.policies.base import Choice, Policy, SliceSearch


def choose(search: SliceSearch) -> Choice:
    gpu = search.option.group.first(search.with_room())
    return Choice((gpu,), search.first_start(gpu), "it is the first place with room")


POLICY = Policy(choose)
