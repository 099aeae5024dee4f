"""NVML's errors in words, each with its fix."""

from collections.abc import Iterator
from contextlib import contextmanager

import pynvml

from slicewise.gpu.device import GpuError

_RESET = "stop the agent and run `nvidia-smi --gpu-reset`, or reboot the node"
_CAUSES_AND_FIXES = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: (
        "libnvidia-ml.so.1 was not found; install NVIDIA's driver (in a container, pass the GPUs in), "
        "or try slicewise without GPUs: --emulate 2xA100-40GB"
    ),
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: (
        "NVIDIA's driver is not loaded; run `modprobe nvidia`, and check that `nvidia-smi` works"
    ),
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: (
        "NVIDIA's library and kernel module differ in version, as after an upgrade; reboot the node"
    ),
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND: "NVIDIA's driver is too old; upgrade it",
    pynvml.NVML_ERROR_NO_PERMISSION: (
        "permission denied; run the agent as root (in a container, with CAP_SYS_ADMIN), "
        "or, for all but a change of MIG mode, grant it the mig/config capability"
    ),
    pynvml.NVML_ERROR_GPU_IS_LOST: f"the GPU is lost; look for an Xid in `dmesg`, then {_RESET}",
    pynvml.NVML_ERROR_RESET_REQUIRED: f"the GPU needs a reset; {_RESET}",
    pynvml.NVML_ERROR_IN_USE: (
        "it is in use; end the processes on it, and stop monitoring daemons such as DCGM"
    ),
    pynvml.NVML_ERROR_INSUFFICIENT_RESOURCES: (
        "there is no room; `nvidia-smi mig -lgi` lists the slices that are in the way"
    ),
}


def explain(code: int) -> str:
    return _CAUSES_AND_FIXES.get(code) or (
        f"NVML answered '{pynvml.NVMLError(code)}' (code {code}); check `nvidia-smi` and `dmesg`"
    )


@contextmanager
def explained(failure: str) -> Iterator[None]:
    try:
        yield
    except pynvml.NVMLError as error:
        raise GpuError(f"{failure}: {explain(error.value)}") from error


def on_off(enabled: bool) -> str:
    return "on" if enabled else "off"


def pending_problem(pending: bool) -> str:
    return (
        f"a change to MIG mode {on_off(pending)} is pending; reboot the node, "
        "or stop all that uses the GPU and run `nvidia-smi --gpu-reset`"
    )
