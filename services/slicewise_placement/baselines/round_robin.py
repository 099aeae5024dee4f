"""The next GPU after the last job's that has a legal start."""

from slicewise_placement.policies.base import Choice, Policy, SliceSearch


def choose(search: SliceSearch) -> Choice:
    group, gpus, last = search.option.group, search.with_room(), search.recent.last_gpu()
    # Later GPUs have lower bits.
    later = gpus & ((1 << last.number) - 1) if last and last.group is group else 0
    gpu = group.first(later or gpus)
    return Choice((gpu,), search.first_start(gpu), "it is the next GPU in turn that has room")


POLICY = Policy(choose)
