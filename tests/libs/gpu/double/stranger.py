"""What another program, such as nvidia-smi, does to a GPU through NVML."""

from ctypes import byref

import pynvml

FIRST_COMPUTE_PROFILE_ID = 20


def gpu_handle(index=0):
    pynvml.nvmlInit()
    return pynvml.nvmlDeviceGetHandleByIndex(index)


def cut(profile_id, start, size, compute_indices=(0,)):
    """Make a GPU instance on GPU 0, with compute instances of these profiles. Returns all the handles."""
    placement = pynvml.c_nvmlGpuInstancePlacement_t(start, size)
    instance = pynvml.nvmlDeviceCreateGpuInstanceWithPlacement(gpu_handle(), profile_id, byref(placement))
    ids = [FIRST_COMPUTE_PROFILE_ID + index for index in compute_indices]
    return instance, [pynvml.nvmlGpuInstanceCreateComputeInstance(instance, id_) for id_ in ids]


def remove(instance, compute_instances):
    for compute_instance in compute_instances:
        pynvml.nvmlComputeInstanceDestroy(compute_instance)
    pynvml.nvmlGpuInstanceDestroy(instance)


def device_uuid(index):
    return pynvml.nvmlDeviceGetUUID(pynvml.nvmlDeviceGetMigDeviceHandleByIndex(gpu_handle(), index))


def device_sms(uuid):
    return pynvml.nvmlDeviceGetAttributes(pynvml.nvmlDeviceGetHandleByUUID(uuid)).multiprocessorCount
