"""One run: a random pool, workload and faults, all drawn from a seed."""

import random
from collections import Counter

from slicewise.gpu.cluster import parse_cluster
from slicewise_placement.plugins import POLICIES
from slicewise_placement.settings import PoolSettings
from slicewise_sim.engine.clock import Clock
from tests.faults.bus import Bus
from tests.faults.injector import Injector
from tests.faults.judge import Judge
from tests.faults.leaks import first_leftover
from tests.faults.ledger import Ledger
from tests.faults.node import Node
from tests.faults.placement import Lease, Placement
from tests.faults.services import Admission, Predictor
from tests.faults.trace import Silent, Trace
from tests.faults.violation import Violation
from tests.faults.workload import Workload

_EPOCH_S = 1_000_000
_FAULTS_FOR_S = 60
_LAST_BURST_S = 6
_TIDY_EVERY_S = 5
_SETTLE_WITHIN_S = 3000
_CLUSTERS = [
    "2x1xA100-40GB",
    "2x2xA100-40GB",
    "2x2xA100-40GB",
    "3x1xA100-40GB",
    "2xA100-40GB,1xA100-40GB+1xA30-24GB",
    "2xA100-40GB,2xV100-32GB",
]


class World:
    def __init__(self, seed, write=None):
        self.random = random.Random(seed)
        self.now_s, self._clock = 0.0, Clock()
        self.faults, self.events = Counter(), Counter()
        self.trace = Trace(self, write) if write else Silent()
        self.settings, self.emulated = self._settings(), self.chance(0.3)
        self.bus, self.lease = Bus(self), Lease()
        self.judge, self.ledger = Judge(self), Ledger(self)
        self.workload, self.injector = Workload(self), Injector(self)
        cluster = self.random.choice(_CLUSTERS)
        self.nodes = [Node(self, name, entries) for name, entries in parse_cluster(cluster).items()]
        self.admission, self.predictor = Admission(self, "admission"), Predictor(self, "predictor")
        self.placements = [Placement(self, f"placement-{n}") for n in range(self.random.choice([1, 2, 2]))]
        self.services = [self.admission, self.predictor, *self.placements, *(n.agent for n in self.nodes)]
        self.trace.say("world", f"{cluster}, {self.settings}, {self.workload.terms}")

    def run(self):
        """Raises `Violation`."""
        self.workload.begin(_FAULTS_FOR_S)
        self.injector.begin(_FAULTS_FOR_S)
        self._run_until(_FAULTS_FOR_S)
        self.injector.end()
        self._run_until(_FAULTS_FOR_S + _LAST_BURST_S)
        self.trace.say("world", "no more faults begin")
        while leftover := first_leftover(self):
            if self.now_s > _SETTLE_WITHIN_S:
                raise Violation(*leftover)
            self.workload.tidy_up()
            self._run_until(self.now_s + _TIDY_EVERY_S)
        self.lease.owner.check_stored()

    def after(self, delay_s, action, *arguments):
        self._clock.at(self.now_s + delay_s, action, *arguments)

    def node(self, name):
        return next(node for node in self.nodes if node.name == name)

    def chance(self, probability):
        return self.random.random() < probability

    def wall_s(self, skew_s):
        return _EPOCH_S + self.now_s + skew_s

    def happened(self, what, where=""):
        self.events[what] += 1
        self.trace.say("*", f"{what} ({where})" if where else what)

    def _run_until(self, end_s):
        clock = self._clock
        while self.now_s < end_s:
            self.now_s = clock.next_s
            try:
                clock.step()
            except Violation:
                raise
            except Exception as error:
                raise Violation("nothing-raises", repr(error)) from error
            self.judge.check_step()

    def _settings(self):
        choice = self.random.choice
        return PoolSettings(
            policy=choice([*POLICIES, *["default"] * 8]),
            order=choice(["default", "default", "default", "fifo", "las"]),
            sizing=choice(["default"] * 4 + ["linear", "oom-retry", "declared", "whole-gpu"]),
            restart_s=choice([0.5, 2]),
            min_run_s=choice([1, 5]),
            moves_per_hour=choice([None, 1000]),
            max_wait_s=choice([None] * 7 + [40]),
            idle_limit_s=choice([None] * 3 + [20]),
            checkpoint_grace_s=15,
            keep_finished=choice([None] * 7 + [3]),
            max_queued=choice([None] * 7 + [5]),
        )
