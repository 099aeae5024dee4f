"""The environment that a job starts with."""

import os

from slicewise.events.commands import Start
from slicewise_agent.journal import Entry

# Nothing else of the agent's own environment, which may hold its credentials, reaches a job.
_FROM_AGENT = ("PATH", "HOME", "USER", "LANG", "TMPDIR")


def job_environment(start: Start, entry: Entry) -> dict[str, str]:
    devices = entry.assignment.devices
    defaults = {name: os.environ[name] for name in _FROM_AGENT if name in os.environ}
    # Or `logs -f` would show a Python job's output only at its end.
    defaults["PYTHONUNBUFFERED"] = "1"
    return {
        **defaults,
        **start.env,
        "PYTHONPATH": os.pathsep.join(filter(None, [start.env.get("PYTHONPATH"), str(entry.module_folder)])),
        "SLICEWISE_REPORT_FILE": str(entry.report_file),
        "CUDA_VISIBLE_DEVICES": ",".join(devices),
        "NVIDIA_VISIBLE_DEVICES": ",".join(devices),
        "SLICEWISE_JOB_ID": start.attempt.job.rpartition("/")[2],
        "SLICEWISE_ATTEMPT": str(start.attempt.number),
        "SLICEWISE_SLICE_PROFILE": start.place.profile,
        "SLICEWISE_SLICE_MIB": str(start.place.memory_mib),
        "SLICEWISE_EMULATED": str(int(start.place.emulated)),
    }
