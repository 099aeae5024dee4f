"""Every policy, sizing and order but the default, to compare it with. The core knows none of them."""

from slicewise_placement.baselines import (
    best_fit,
    first_fit,
    mfi,
    orders,
    pal,
    pm_first,
    round_robin,
    rounds,
    scattered,
    scheme_a,
    scheme_b,
    sizings,
    static,
    worst_fit,
)
from slicewise_placement.policies import Policy, packing
from slicewise_placement.queue.order import Order
from slicewise_placement.rebalance.moves import Moves
from slicewise_placement.sizing.base import Sizing

POLICIES = {
    "first-fit": first_fit.POLICY,
    "round-robin": round_robin.POLICY,
    "best-fit": best_fit.POLICY,
    "worst-fit": worst_fit.POLICY,
    "static": static.POLICY,
    "mfi": mfi.POLICY,
    "scheme-a": scheme_a.POLICY,
    "scheme-b": scheme_b.POLICY,
    # On the fewest nodes, as Tiresias places; with free moves, as Gandiva.
    "packed": Policy(choose_gpus=packing.choose),
    "random": scattered.POLICY,
    "pm-first": pm_first.POLICY,
    "pal": pal.POLICY,
}
MOVES: dict[str, type[Moves]] = {
    "packed": rounds.BlindRounds,
    "pm-first": rounds.RoundsByClass,
    "pal": rounds.RoundsByClass,
}
SIZINGS: dict[str, type[Sizing]] = {
    "linear": sizings.Linear,
    "oom-retry": sizings.OomRetry,
    "declared": sizings.Declared,
    "whole-gpu": sizings.WholeGpu,
}
ORDERS: dict[str, Order] = {"fifo": orders.Fifo(), "las": orders.LeastAttainedService()}
