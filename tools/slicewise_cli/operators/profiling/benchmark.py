"""Times a fixed amount of one class of work on a GPU: `benchmark.py compute|mixed|memory`.

Its text is sent as a job's command, so a node needs PyTorch and nothing of slicewise.
"""

import sys
import time
from typing import Any

WARM_UP_S = 5
"""A GPU that is slow because of heat or a power cap shows it only under lasting load."""
STEPS = {"compute": 200, "mixed": 1000, "memory": 10_000}


def step_of(job_class: str, device: str, size: int) -> Any:
    import torch

    if job_class == "compute":
        left, right, product = (torch.randn(size, size, device=device) for _ in range(3))
        return lambda: torch.mm(left, right, out=product)
    if job_class == "memory":
        first, second, total = (torch.randn(size * size, device=device) for _ in range(3))
        return lambda: torch.add(first, second, out=total)
    layer = torch.nn.TransformerEncoderLayer(size // 16, 8, size // 4, batch_first=True, device=device)
    batch = torch.randn(32, size // 16, size // 16, device=device)
    return lambda: layer(batch).sum().backward()


def time_s(step: Any, steps: int, synchronise: Any, warm_up_s: float) -> float:
    warm_s = time.perf_counter() + warm_up_s
    while time.perf_counter() < warm_s:
        step()
        synchronise()
    began_s = time.perf_counter()
    for _ in range(steps):
        step()
    synchronise()
    return time.perf_counter() - began_s


def main(job_class: str) -> None:
    try:
        import torch
    except ImportError:
        sys.exit(f"{sys.executable} has no PyTorch; name one that has with --python")
    if not torch.cuda.is_available():
        sys.exit(f"the PyTorch of {sys.executable} sees no GPU; name one built for CUDA with --python")
    step = step_of(job_class, "cuda", 8192)
    print("seconds:", time_s(step, STEPS[job_class], torch.cuda.synchronize, WARM_UP_S))


if __name__ == "__main__":
    main(sys.argv[1])
