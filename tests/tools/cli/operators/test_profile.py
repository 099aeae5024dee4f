import pytest

from slicewise import BadInput
from slicewise.events.inbox import Slowdown
from slicewise.gpu.cluster import parse_cluster
from slicewise_cli.operators.profiling.measuring import compare, stated_time_s
from slicewise_cli.operators.profiling.results import Gpu
from slicewise_sim.readers.variability import read_slowdowns
from tests.tools.cli.views import gpu, node

HEADER = "node,gpu,class,slowdown\n"


@pytest.fixture
def file(bus, tmp_path):
    bus.publish(node("node-0"), node("Node-1"))
    return tmp_path / "profile.csv"


def test_an_import_takes_indices_and_uuids_and_can_be_written_for_the_simulator(bus, file, tmp_path):
    file.write_text(
        "Node;GPU;Class;Slowdown\nnode-1;1;Compute;2,5\n;NODE-0-AB1;memory;1,1\nnode-1;1;compute;2,50\n"
    )
    bus.cli("profile", "--import", file, "--output", tmp_path / "out.csv")
    [sent] = bus.inbox()
    assert sent.slowdowns == (
        Slowdown("Node-1", "GPU-Node-1-ab1", "compute", 2.5),
        Slowdown("node-0", "GPU-node-0-ab1", "memory", 1.1),
    )
    assert read_slowdowns(tmp_path / "out.csv", parse_cluster("2x2xV100-32GB")) == {
        ("node-1", 1, "compute"): 2.5,
        ("node-0", 1, "memory"): 1.1,
    }


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("node-0,2,compute,1", "no GPU 2 on 'node-0'"),
        ("node-9,0,compute,1", "no GPU 0 on 'node-9'"),
        ("node-0,GPU-unknown,compute,1", "no GPU 'GPU-unknown'"),
        ("node-0,\x1b[32m0,compute,1", r"no GPU '\x1b[32m0'"),
        ("node-0,GPU-Node-1-ab0,compute,1", "is on Node-1, not on 'node-0'"),
        ("node-0,,compute,1", "gpu is empty"),
        ("node-0,1,,1", "class is ''"),
        ("node-0,1,compute,0", "must be from 0.01 to 1000"),
        ("node-0,1,compute,inf", "is not a number"),
        ("node-0,GPU-node-0-ab0,compute,1.3", "line 2 gives this GPU and class 1.2, not 1.3"),
    ],
)
def test_a_bad_row_is_named_by_its_line_and_nothing_is_sent(bus, file, row, cause):
    file.write_text(f"{HEADER}node-0,0,compute,1.2\n{row}\n{row}\n")
    first, second = bus.refusal("profile", "--import", file, kind=BadInput).splitlines()
    assert "line 3: " in first and "line 4: " in second and cause in first
    assert bus.inbox() == []


def test_a_large_profile_is_sent_in_chunks(bus, file):
    bus.publish(node("big", tuple(gpu("big", index) for index in range(1001))))
    file.write_text(HEADER + "".join(f"big,{index},compute,1\n" for index in range(1001)))
    bus.cli("profile", "--import", file, "--no-send")
    bus.cli("profile", "--import", file)
    assert [len(sent.slowdowns) for sent in bus.inbox()] == [500, 500, 1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--", "true"], "a command measures one class"),
        (["--class", "comptue"], "did you mean 'compute'?"),
        (["--import", "a.csv", "--class", "compute"], "--import measures nothing"),
        (["--output", "/no/such/folder/a.csv"], "cannot write"),
        (["--pool", "other"], "the pool other has no nodes"),
    ],
)
def test_bad_arguments_are_refused_before_anything_runs(bus, file, arguments, cause):
    assert cause in bus.refusal("profile", *arguments, kind=BadInput)


def test_each_gpu_is_compared_with_its_own_model():
    times_s = {"A": [10, 11, 33], "B": [2, 1], "alone": [5]}
    found = compare(
        {
            Gpu(model, index, "", model): time_s
            for model in times_s
            for index, time_s in enumerate(times_s[model])
        },
        "compute",
    )
    assert [reading.slowdown for reading in found.readings] == [0.9091, 1, 3, 2, 1]
    assert [gap.gpu.model for gap in found.skipped] == ["alone"]


def test_the_last_stated_time_counts():
    assert stated_time_s("seconds: 9\nwarm\nSeconds: 1.5e-2\r\nbye") == 0.015
    assert stated_time_s("took 3 seconds: 4 steps") is None
