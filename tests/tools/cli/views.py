"""What placement would publish."""

import time

from slicewise.events.base import Place
from slicewise.events.status import GpuStatus, Job, Node

TOKEN = "sw_owner"


def job(job_id, state="queued", **fields):
    plain = {"tenant": "default", "pool": "default", "reason": "why", "exit_code": None, "command": ("run",)}
    plain |= {"workdir": None, "workload": "w", "digest": "d", "submitted_s": time.time(), "ended_s": None}
    plain |= {"history": (), "decisions": (), "attempts": len(fields.get("history", ()))}
    return Job(id=job_id, state=state, **plain | fields)


def array(array_id, *states):
    return [job(f"{array_id}.{index}", state, array=array_id) for index, state in enumerate(states)]


def place(node):
    return Place(node, (f"GPU-{node}",), (0,), "V100-32GB", "whole", 0, 32000, 1, False)


def gpu(node, index, **fields):
    return GpuStatus(
        index, f"GPU-{node}-ab{index}", "V100-32GB", 32000, 1, False, False, "", None, (), **fields
    )


def node(name, gpus=None, **fields):
    gpus = gpus or (gpu(name, 0), gpu(name, 1))
    return Node(
        name=name, pool="default", state="ready", emulated=False, updated_s=time.time(), gpus=gpus, **fields
    )
