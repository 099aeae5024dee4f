"""Real processes on a GPU's device."""

import subprocess
import sys
from contextlib import contextmanager

# The child holds memory until its input ends. Its parent stays, and never reaps it.
JOB = """
import os, signal, sys
if child := os.fork():
    os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
    print("ended", flush=True)
    signal.pause()
held = b"x" * int(sys.argv[1]) * 2**20
print(os.getpid(), flush=True)
sys.stdin.read()
"""


@contextmanager
def job(gpu, device, memory_mib=0):
    command = [sys.executable, "-IS", "-c", JOB, str(memory_mib)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        try:
            gpu.attach(device, parent.pid)
            yield int(parent.stdout.readline())
            parent.stdin.close()
            parent.stdout.readline()
        finally:
            parent.kill()


@contextmanager
def cuda_job(driver, gpu, device, memory_mib=0, busy_percent=0):
    """One that the double knows too: on a slice, as a client of MPS."""
    with job(gpu, device) as pid:
        driver.start_process(
            gpu.uuid, pid, memory_mib, mps_client=device != gpu.uuid, busy_percent=busy_percent
        )
        yield pid
        driver.end_process(pid)
