"""A CUDA program that evaluates each line of its input: `python program.py ROUTE`. Sizes are in MiB.

ROUTE is how it finds the driver's functions: `dlsym`, or `v1`, `v2` or `v2-per-thread` of cuGetProcAddress,
which it first asks for itself, as the CUDA runtime does.
"""

import ctypes
import os
import select
import sys
from ctypes import addressof, byref, c_int
from ctypes import c_uint64 as word

MIB = 2**20
SECOND_VERSIONS = {
    *("cuMemAlloc", "cuMemAllocPitch", "cuMemFree", "cuMemGetInfo", "cuDeviceTotalMem", "cuCtxDestroy"),
    *("cuDevicePrimaryCtxReset", "cuDevicePrimaryCtxRelease"),
}
Function = ctypes.CFUNCTYPE(c_int)
route = sys.argv[1]
driver = ctypes.CDLL("libcuda.so.1")
driver.take_history.restype = ctypes.c_char_p


def look_up(name, version=None):
    first = driver.cuGetProcAddress if route == "v1" else driver.cuGetProcAddress_v2
    newest, flags = 11080 if route == "v1" else 13000, word(2 if route == "v2-per-thread" else 0)
    found = word()
    first(b"cuGetProcAddress", byref(found), newest, flags, None)
    Function(found.value)(name.encode(), byref(found), version or newest, flags, None)
    return Function(found.value) if found.value else None


def call(name, *arguments):
    function = driver[name + "_v2" * (name in SECOND_VERSIONS)] if route == "dlsym" else look_up(name)
    return function(*(word(each) if isinstance(each, int) else each for each in arguments))


def allocate(mib, name="cuMemAlloc", *arguments):
    """The address, or the error's code negated."""
    address = word()
    return -call(name, byref(address), int(mib * MIB), *arguments) or address.value


def allocate_pitched(width, height, element=4):
    address, pitch = word(), word()
    return -call("cuMemAllocPitch", byref(address), byref(pitch), width, height, element) or pitch.value


def create(mib, location_type=1):
    return allocate(mib, "cuMemCreate", (c_int * 8)(1, 0, location_type), 0)


def memory():
    free, total, device_total = word(), word(), word()
    assert call("cuMemGetInfo", byref(free), byref(total)) == 0
    assert call("cuDeviceTotalMem", byref(device_total), 0) == 0
    assert device_total.value == total.value
    return free.value / MIB, total.value / MIB


def launch(*addresses, stream=0, how="cuLaunchKernel", cukernel=False):
    """The kernel takes an int, and a struct of the addresses."""
    kernel = (word * 4)(cukernel, 2, 4, 8 * len(addresses))
    count, struct, size = c_int(7), (word * len(addresses))(*addresses), word(8 * len(addresses))
    parameters, shape = (word * 2)(addressof(count), addressof(struct)), range(1, 8)
    if how == "buffer":
        extra = (word * 5)(1, addressof(struct), 2, addressof(size), 0)
        return call("cuLaunchKernel", kernel, *shape, stream, None, extra)
    if how == "cuLaunchKernelEx":
        return call(how, (word * 7)(0, 0, 0, 0, stream), kernel, parameters, None)
    if how == "cuGraphLaunch":
        return call(how, kernel, stream)
    return call(how, kernel, *shape, stream, parameters, None)


def stub(name, value=None):
    variable = c_int.in_dll(driver, name)
    if value is not None:
        variable.value = value
    return variable.value


def history():
    return driver.take_history().decode().splitlines()


def fork_and_allocate(mib):
    """The child holds its memory until this program's input closes."""
    ready, done = os.pipe()
    if pid := os.fork():
        os.read(ready, 1)
        return pid
    if mib:
        allocate(mib)
    os.write(done, b".")
    closing = select.poll()
    closing.register(0, select.POLLHUP)
    closing.poll()
    os._exit(0)


for line in sys.stdin:
    print(repr(eval(line)), flush=True)
