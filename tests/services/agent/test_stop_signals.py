"""A job that is to save gets a signal that it handles, and only in the processes that do the saving."""

import sys
from pathlib import Path

import pytest

from tests.services.agent.rig import running_node

# It saves on the signals that it is given. Its worker, like a data loader's, must live until it has.
SAVER = """
import multiprocessing, signal, sys, time

def work(ready):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    ready.send(True)
    time.sleep(600)

if __name__ == "__main__":
    heard = []
    for name in sys.argv[2:]:
        signal.signal(signal.Signals[name], lambda number, _: heard.append(signal.Signals(number).name))
    ours, theirs = multiprocessing.Pipe()
    worker = multiprocessing.get_context(sys.argv[1]).Process(target=work, args=[theirs], daemon=True)
    worker.start()
    ours.recv()
    print("ready")
    while not heard:
        time.sleep(0.01)
    worker.join(0.2)
    print("saved on", *heard, worker.is_alive())
"""
SAVE = f"{sys.executable} saver.py"
# As torchrun does, it passes the signal on to the whole of its rank's process group.
LAUNCHER = f"trap 'kill -- -$!' TERM; TORCHELASTIC_RUN_ID=a setsid {SAVE} fork SIGTERM & wait; wait"
WAITER = (
    "import signal; signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1]); print('ready'); "
    "signal.sigwait([signal.SIGUSR1]); print('saved on SIGUSR1 True')"
)


async def stopped(folder, script, **order):
    (folder / "saver.py").write_text(SAVER)
    async with running_node(folder) as node:
        started = await node.running(["bash", "-c", script], workdir=str(folder))
        await node.stop(started.attempt, grace_s=20, **order)
        return await node.ended(started.attempt), Path(started.log_file).read_text().splitlines()[1:]


@pytest.mark.parametrize(
    ("script", "chosen", "expected"),
    [
        pytest.param(f"{SAVE} fork SIGTERM", None, "SIGTERM", id="alone"),
        pytest.param(f"{SAVE} forkserver SIGTERM | cat", None, "SIGTERM", id="in a pipeline"),
        pytest.param(f"trap true EXIT; {SAVE} spawn SIGTERM; true", None, "SIGTERM", id="a trap on exit"),
        pytest.param(LAUNCHER, None, "SIGTERM", id="under a launcher"),
        pytest.param(f"{SAVE} fork SIGTERM SIGUSR1; true", None, "SIGUSR1", id="it handles both"),
        pytest.param(f'{sys.executable} -c "{WAITER}"', None, "SIGUSR1", id="it waits for the signal"),
        pytest.param(f"{SAVE} fork SIGUSR1 SIGUSR2; true", "SIGUSR2", "SIGUSR2", id="its choice"),
        pytest.param(f"{SAVE} fork SIGUSR1", "SIGHUP", "SIGUSR1", id="a choice that would kill it"),
    ],
)
async def test_a_job_saves_on_the_signal_that_it_handles(folder, script, chosen, expected):
    ended, lines = await stopped(folder, script, checkpoint=True, signal=chosen)
    assert (ended.exit_code, lines) == (0, [f"saved on {expected} True"])


async def test_a_job_that_handles_no_signal_is_terminated_with_all_its_processes(folder):
    ended, _ = await stopped(folder, "echo ready; sleep 600; true", checkpoint=True)
    assert ended.exit_code == 128 + 15


async def test_a_cancel_sends_the_jobs_own_signal(folder):
    _, lines = await stopped(folder, f"{SAVE} fork SIGINT SIGTERM; true", signal="SIGINT")
    assert lines == ["saved on SIGINT True"]


async def test_a_child_has_the_whole_grace_although_its_wrapper_exits_at_once(folder):
    child = "trap 'sleep 2.5; echo saved; exit' TERM; echo ready; while sleep 0.02; do :; done"
    ended, lines = await stopped(folder, f"trap 'exit 9' TERM; sh -c \"{child}\" & wait", checkpoint=True)
    assert (ended.exit_code, lines) == (9, ["saved"])


async def test_what_is_left_once_the_job_has_saved_and_exited_is_terminated(folder):
    # It cannot handle SIGUSR1, so only a later SIGTERM, and no SIGKILL, lets it speak.
    left = "trap 'echo terminated; exit' TERM; echo ready; while :; do sleep 0.02 & wait; done"
    ended, lines = await stopped(
        folder, f"trap 'echo saved; exit' USR1; sh -c \"{left}\" & wait", checkpoint=True
    )
    assert (ended.outcome, lines) == ("cancelled", ["saved", "terminated"])


async def test_a_script_goes_on_after_its_program_has_saved(folder):
    _, lines = await stopped(folder, f"{SAVE} fork SIGUSR1; sleep 0.5; echo copied", checkpoint=True)
    assert lines == ["saved on SIGUSR1 True", "copied"]
