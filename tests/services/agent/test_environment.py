from dataclasses import replace
from pathlib import Path

from slicewise.events.commands import Gang
from slicewise_agent.core.instructions import Assignment
from slicewise_agent.executor.environment import job_environment
from slicewise_agent.node.journal import Entry
from tests.services.agent.test_core import start


def environment(gang, member=0, **env):
    command = start(1)
    attempt = replace(command.attempt, member=member)
    command = command.model_copy(update={"attempt": attempt, "gang": gang, "env": env})
    return job_environment(command, Entry(Path("journal"), Assignment(attempt, command.place, ("GPU-a",))))


def test_a_member_learns_its_place_among_nodes_of_different_sizes():
    found = environment(Gang((4, 1, 2), "first", 29517), member=2, MASTER_ADDR="from the submitter's shell")
    meeting = {
        "MASTER_ADDR": "first",
        "MASTER_PORT": "29517",
        "NNODES": "3",
        "NODE_RANK": "2",
        "NPROC_PER_NODE": "2",
    }
    assert {name: found[name] for name in meeting} == meeting
    assert {name: found[f"PET_{name}"] for name in meeting} == meeting
    assert (found["WORLD_SIZE"], found["LOCAL_WORLD_SIZE"], found["SLICEWISE_FIRST_RANK"]) == ("7", "2", "5")
    assert not {"RANK", "LOCAL_RANK"} & found.keys()


def test_with_one_gpu_a_node_the_command_is_itself_a_rank():
    found = environment(Gang((1, 1), "fd00::7", 29517), member=1)
    assert (found["RANK"], found["LOCAL_RANK"]) == ("1", "0")
    assert (found["MASTER_ADDR"], found["PET_MASTER_ADDR"]) == ("fd00::7", "[fd00::7]")


def test_a_gang_in_one_node_does_not_depend_on_its_name():
    assert environment(Gang((4,), "unresolvable", 29517))["MASTER_ADDR"] == "127.0.0.1"


def test_a_job_without_a_gang_keeps_its_own_variables():
    found = environment(None, MASTER_ADDR="mine")
    assert (found["MASTER_ADDR"], "WORLD_SIZE" in found) == ("mine", False)
