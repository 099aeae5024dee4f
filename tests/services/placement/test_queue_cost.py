"""A job's cost does not depend on how many others wait, or on how they differ."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.queue_cost import VARYING, calls_per_job
from slicewise.events.inbox import Host
from tests.services.placement.rig import Rig


@pytest.mark.parametrize("varying", VARYING)
def test_three_times_the_jobs_take_about_three_times_the_calls(varying):
    few, many = (sum(calls_per_job(varying, count, nodes=1)) for count in (300, 900))
    assert many < 1.3 * few


def test_a_job_behind_many_that_cannot_start_gets_its_turn_and_another_tenants_at_once():
    rig = Rig("3xV100-32GB")
    rig.submit("large", host_memory="40GiB")
    for number in range(60):
        rig.submit(f"waits-{number}", host_memory=f"{30_000 + number}MiB")
    rig.submit("theirs", tenant="other")
    assert rig.job("theirs").state == "running"
    rig.submit("small")
    rig.exit("theirs")
    rig.take_over()
    rig.wait(1)
    assert rig.job("small").state == "running"


def test_the_share_of_a_tenant_fades_while_it_holds_nothing():
    rig = Rig("1xV100-32GB", node_timeout_s=None)
    rig.submit("long-ago", tenant="old", array=2)
    rig.request(type="hold", tenant="old", id="long-ago.1")
    rig.now_s += 86400
    rig.exit("long-ago.0")
    rig.now_s += 20 * 86400
    rig.submit("lately", tenant="new", array=2)
    rig.now_s += 3600
    rig.request(type="release", tenant="old", id="long-ago.1")
    rig.exit("lately.0")
    assert rig.job("long-ago.1").state == "running"


amounts = st.tuples(st.integers(0, 20), st.integers(0, 70))


@given(st.lists(amounts, min_size=1, max_size=4), st.lists(amounts, max_size=4), amounts)
def test_the_index_of_hosts_agrees_with_asking_each(sizes, jobs, asked):
    rig = Rig(cluster=[])
    for cpus, memory_mib in sizes:
        rig.add_nodes("2xV100-32GB", cpus=cpus, memory_mib=memory_mib)
    for number, (cpus, memory_mib) in enumerate(jobs):
        rig.submit(f"j{number}", cpus=cpus or None, host_memory=f"{memory_mib + 1}MiB")
    [group], hosts = rig.core.cluster.groups, rig.core.cluster.hosts
    for gpus, empty in ((hosts.with_room(group, *asked), False), (hosts.suiting(group, Host(*asked)), True)):
        expected = [gpu for gpu in group.gpus if hosts.room(gpu.node, *asked, when_empty=empty)]
        assert set(group.each(gpus)) == set(expected)
