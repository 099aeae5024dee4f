import os
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slicewise.gpu.nvml.gpu import open_gpus
from slicewise_agent.core.instructions import Assignment
from slicewise_agent.node.energy import EnergyLedger, Reading
from slicewise_agent.node.gpus import NodeGpus
from tests.libs.gpu import double
from tests.services.agent.test_core import start


def place(share, *gpus):
    return replace(start(1).place, compute_share=share, gpus=gpus or ("gpu",))


def test_a_gpus_draw_is_shared_by_compute_and_a_gang_has_all_of_each():
    ledger = EnergyLedger()
    for gpu in "abc":
        ledger.read(gpu, Reading(0, 5000, 60))
    for key, where in {
        "small": place(1 / 7, "a"),
        "large": place(3 / 7, "a"),
        "gang": place(1, "b", "c"),
    }.items():
        ledger.open(key, where, None)
    for gpu in "abc":
        ledger.read(gpu, Reading(2, 5400, 60))
    assert [ledger.close(key) for key in ("small", "large", "gang")] == pytest.approx([100, 300, 800])


@pytest.mark.parametrize(
    ("earlier", "later", "expected_j"),
    [
        (Reading(0, None, 100), Reading(3, None, 50), 300),
        (Reading(0, 9000, 100), Reading(3, 20, 50), 300),
        (Reading(0, None, None), Reading(3, None, None), None),
    ],
    ids=["no counter", "the counter began again", "no figures"],
)
def test_without_a_counter_power_is_integrated(earlier, later, expected_j):
    ledger = EnergyLedger()
    ledger.read("gpu", earlier)
    ledger.open("job", place(1), None)
    ledger.read("gpu", later)
    assert ledger.close("job") == expected_j


@given(st.lists(st.tuples(st.integers(1, 4), st.integers(0, 1000))))
def test_all_that_a_gpu_drew_while_it_had_jobs_is_given_out_once(steps):
    ledger, counter_j, while_held_j, given_j = EnergyLedger(), 0, 0, 0
    ledger.read("gpu", Reading(0, 0, None))
    for job, drawn_j in steps:
        counter_j += drawn_j
        while_held_j += drawn_j * any(key in ledger for key in "1234")
        ledger.read("gpu", Reading(0, counter_j, None))
        if str(job) in ledger:
            given_j += ledger.close(str(job))
        else:
            ledger.open(str(job), place(job / 10), 0)
    assert given_j + sum(ledger.close(key) for key in "1234" if key in ledger) == pytest.approx(while_held_j)


async def test_an_attempt_gets_the_counters_rise_from_its_start_to_its_end_on_top_of_what_was_saved(tmp_path):
    with double.Driver(double.environment(tmp_path, ["V100-32GB"], mig=False)) as driver:
        (gpu,) = open_gpus(["0"])
        hardware, job = NodeGpus([gpu]), Assignment(start(1).attempt, place(1, gpu.uuid), (gpu.uuid,))
        driver.set(0, energy_mj=1000)
        await hardware.observe(gpu.uuid)
        driver.set(0, energy_mj=50_000)
        await hardware.attach(job, os.getpid(), 7)
        driver.set(0, energy_mj=80_000)
        # A new incarnation attaches again, with a figure that is behind.
        await hardware.attach(job, os.getpid(), 7)
        driver.set(0, energy_mj=90_000)
        assert (await hardware.detach(job), await hardware.detach(job)) == (47, None)
        hardware.close()
