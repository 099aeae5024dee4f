import pytest

from slicewise.events.inbox import GpuReport
from slicewise.gpu.catalogue import CATALOGUE
from slicewise.gpu.geometry import Slice
from slicewise_placement.baselines import mfi
from slicewise_placement.cluster.candidates import Option
from slicewise_placement.cluster.cluster import Cluster
from slicewise_placement.policies import SliceSearch
from tests.services.placement.geometries import INVENTED

A100 = CATALOGUE["A100-80GB"].model


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        (0b0000_0000, 0),
        # 1g.10gb, 1g.20gb, 2g.20gb, 3g.40gb and 4g.40gb at 0; too little is free for 7g.80gb.
        (0b0000_0001, 1 + 2 + 2 + 4 + 4),
        # 1g.10gb at 6, 1g.20gb at 6, 3g.40gb at 4.
        (0b0100_0000, 1 + 2 + 4),
        (0b1111_1111, 0),
    ],
)
def test_fragmentation_worked_by_hand(mask, expected):
    assert mfi.fragmentation(A100, mask) == expected


def layouts(model):
    """A layout for each occupancy that slices can make."""
    found, frontier = {0: ()}, [0]
    for mask in frontier:
        for profile in model.profiles:
            for start in profile.starts:
                if not mask & profile.mask(start) and mask | profile.mask(start) not in found:
                    frontier.append(mask | profile.mask(start))
                    found[frontier[-1]] = (*found[mask], Slice(profile.name, start))
    return found


def by_the_definition(model, busy):
    """With sets of memory slices in place of masks."""
    return sum(
        profile.size
        for profile in model.profiles
        for start in profile.starts
        if profile.size <= model.memory_slices - len(busy) and busy & set(range(start, start + profile.size))
    )


def increments(model, mask, profile):
    busy = {index for index in range(model.memory_slices) if mask >> index & 1}
    wanted = {start: set(range(start, start + profile.size)) for start in profile.starts}
    before = by_the_definition(model, busy)
    return {
        start: by_the_definition(model, busy | new) - before
        for start, new in wanted.items()
        if not busy & new
    }


@pytest.mark.parametrize(
    "model",
    [*(e.model for e in CATALOGUE.values() if e.model.profiles), INVENTED.model],
    ids=lambda model: model.name,
)
def test_the_choice_equals_brute_force_on_every_occupancy(model):
    cluster, every = Cluster(), layouts(model)
    for mask, layout in every.items():
        cluster.put("node", GpuReport(str(mask), mask, model, layout, taken=layout), reachable=True)
    [group] = cluster.groups
    for profile in model.profiles:
        option = Option(group, (profile,))
        left = {mask: found for mask in every if (found := increments(model, mask, profile))}
        # The chosen GPU is taken away each time, so every occupancy gets its turn.
        while left:
            choice = mfi.POLICY.choose_slice(SliceSearch(option, {m: group.by_mask[m] for m in left}, None))
            least = min(min(found.values()) for found in left.values())
            assert left.pop(choice.seats[0].mask)[choice.slice.start] == least
