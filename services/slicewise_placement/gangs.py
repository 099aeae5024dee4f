"""Several undivided GPUs within one node."""

from slicewise.gpu.geometry import UNDIVIDED
from slicewise_placement.fleet import Kind, Seat
from slicewise_placement.policies.base import Choice


def choose(kind: Kind, count: int) -> Choice | None:
    """The node with the fewest free GPUs that will do, which keeps emptier nodes for larger jobs."""
    free: dict[str, list[Seat]] = {}
    for seat in kind.by_mask.get(0, ()):
        free.setdefault(seat.node, []).append(seat)
    enough = [seats for seats in free.values() if len(seats) >= count]
    if not enough:
        return None
    seats = min(enough, key=lambda seats: (len(seats), seats[0].node_rank))
    # Those already out of MIG mode need no switch.
    chosen = sorted(seats, key=lambda seat: not seat.undivided)[:count]
    reason = f"of the nodes with {count} free GPUs, it has the fewest to spare"
    return Choice(sorted(chosen, key=lambda seat: seat.gpu_index), UNDIVIDED, reason)
