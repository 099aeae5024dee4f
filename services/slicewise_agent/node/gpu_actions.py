"""Carries out the core's instructions on a GPU, and tells it what came of them."""

from slicewise.gpu.device import Gpu, GpuError, apply_layout
from slicewise_agent.core.instructions import ApplyLayout, GpuSeen, Identity, Repartitioned


def observe(gpu: Gpu) -> GpuSeen:
    try:
        return GpuSeen(gpu.uuid, gpu.index, gpu.emulated, gpu.inspect(), "", gpu.power_w())
    except GpuError as error:
        return GpuSeen(gpu.uuid, gpu.index, gpu.emulated, None, str(error))


def repartition(gpu: Gpu, order: ApplyLayout, identity: Identity) -> Repartitioned:
    try:
        if identity.observe_only:
            raise GpuError("the agent only observes")
        if busy := order.in_use.difference(order.layout):
            raise GpuError(f"a job runs on {min(busy)}")
        apply_layout(gpu, order.layout, may_switch_mig=identity.may_switch_mig)
    except GpuError as error:
        return Repartitioned(observe(gpu), str(error))
    return Repartitioned(observe(gpu))
