"""Recognises a GPU's out-of-memory failure in the output of a job that has failed."""

import re

_GPU_PHRASES = re.compile(
    "|".join(
        [
            r"CUDA out of memory",
            r"CUDA error: out of memory",
            r"cudaErrorMemoryAllocation",
            r"CUDA_ERROR_OUT_OF_MEMORY",
        ]
    )
)


def find_gpu_oom(output: str) -> bool:
    return bool(_GPU_PHRASES.search(output))
