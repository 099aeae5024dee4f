"""What the emulated GPU does beyond the contract."""

import os
import subprocess
import sys

import pytest

from slicewise.gpu.catalogue import lookup
from slicewise.gpu.device import GpuError
from slicewise.gpu.emulated import EmulatedGpu
from slicewise.gpu.geometry import Slice


def test_memory_is_scaled():
    plain, scaled = (EmulatedGpu(lookup("V100-32GB"), "node", 0, memory_scale=scale) for scale in (1, 100))
    command = [sys.executable, "-IS", "-c", "print(flush=True); import sys; sys.stdin.read()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        for gpu in (plain, scaled):
            gpu.attach(gpu.uuid, os.getpid())
        ratio = scaled.memory_used_mib(scaled.uuid) / plain.memory_used_mib(plain.uuid)
    assert ratio == pytest.approx(100, rel=0.1)


def test_power_rises_with_the_busy_share():
    gpu = EmulatedGpu(lookup("A30-24GB"), "node", 0)
    gpu.create(Slice("2g.12gb", 0))
    assert gpu.power_w() == 30
    gpu.attach(gpu.inspect().slices[0].device, os.getpid())
    assert gpu.power_w() == (30 + 165) / 2


@pytest.mark.parametrize(
    "content", [b"", b"[]", b'{"version": 1}', b'{"version": 1, "model": "A30-24GB", "slices": [[1]]}']
)
def test_a_damaged_state_file_is_named(tmp_path, content):
    (tmp_path / "gpu.json").write_bytes(content)
    with pytest.raises(GpuError, match=r"gpu\.json.*delete it"):
        EmulatedGpu(lookup("A30-24GB"), "node", 0, state_file=tmp_path / "gpu.json")


@pytest.mark.parametrize("model", ["A30-24GB", "V100-32GB"])
def test_another_model_does_not_inherit_the_slices(tmp_path, model):
    before = EmulatedGpu(lookup("A100-40GB"), "node", 0, state_file=tmp_path / "gpu.json")
    before.create(Slice("3g.20gb", 4))
    after = EmulatedGpu(lookup(model), "node", 0, state_file=tmp_path / "gpu.json")
    assert after.inspect() == EmulatedGpu(lookup(model), "node", 0).inspect()
