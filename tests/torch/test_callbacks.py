"""Real training in real processes: a run that is signalled and resumed ends as an unbroken one does."""

import json
import os
import subprocess
import sys

import pytest

torch = pytest.importorskip("torch")

# Like the agent, it signals the data loader's workers too. With several ranks it signals the last alone.
PRELUDE = """
import os, signal, sys, psutil, torch
from slicewise import job

RANK, RANKS = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
steps = 0

def count_step():
    global steps
    steps += 1
    if steps == int(os.environ["SIGNAL_AT"]) and RANK == RANKS - 1:
        for process in [psutil.Process(), *psutil.Process().children()]:
            process.send_signal(signal.SIGUSR1)

def finish(model):
    if RANK == 0:
        weights = torch.cat([parameter.flatten() for parameter in model.parameters()])
        torch.save({"steps": steps, "weights": weights.detach()}, "result.pt")
"""

LOOP = """
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler

torch.manual_seed(0)
data = torch.randn(20 * RANKS, 4)
model = nn.Sequential(nn.Linear(4, 16), nn.Dropout(), nn.Linear(16, 1))
if RANKS > 1:
    torch.distributed.init_process_group("gloo")
    torch.manual_seed(RANK)
    model = nn.parallel.DistributedDataParallel(model)
    loader = DataLoader(data, 4, sampler=DistributedSampler(data))
elif "workers" in sys.argv:
    loader = DataLoader(data, 4, shuffle=True, num_workers=1, multiprocessing_context="fork")
else:
    loader = DataLoader(data, 4, shuffle=True, generator=torch.Generator().manual_seed(1))
optimizer = torch.optim.AdamW(model.parameters())
schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
parts = {"model": model, "optimizer": optimizer, "schedule": schedule}
for epoch, batch in job.loop(loader, "saved/state.pt", epochs=3, **parts):
    optimizer.zero_grad()
    count_step()
    (model(batch) - epoch).square().mean().backward()
    optimizer.step()
    schedule.step()
finish(model)
"""

TRAINER = """
from transformers import Trainer, TrainingArguments

# On several CPU ranks the Trainer loads onto "cpu:0", which PyTorch does not know.
torch.serialization.register_package(0, lambda _: None, lambda storage, _: storage)

class Model(torch.nn.Linear):
    def forward(self, x):
        count_step()
        return {"loss": super().forward(x).square().mean()}

torch.manual_seed(0)
model = Model(4, 1)
trainer = Trainer(
    model,
    TrainingArguments("out", max_steps=15, save_strategy="no", use_cpu=True, report_to=[]),
    train_dataset=[{"x": x} for x in torch.randn(40 * RANKS, 4)],
    callbacks=[job.trainer_callback()],
)
trainer.train(resume_from_checkpoint=job.trainer_checkpoint("out"))
finish(model)
"""

# Each test starts PyTorch up to nine times.
pytestmark = pytest.mark.timeout(600)

STEPS = 15
TWO_RANKS = [
    *("-m", "torch.distributed.run", "--nproc-per-node=2"),
    *("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"),
]


class Training:
    def __init__(self, folder, script, *arguments, launcher=()):
        self.folder = folder
        (folder / "train.py").write_text(PRELUDE + script)
        self.command = [sys.executable, *launcher, "train.py", *arguments]

    def run(self, attempt=None, signal_at=0, job_id="j1"):
        """The result, or None if it left with a checkpoint. With no attempt it runs outside slicewise."""
        env = os.environ | {"SIGNAL_AT": str(signal_at), "OMP_NUM_THREADS": "1"}
        if sys.platform == "linux":
            env["GLOO_SOCKET_IFNAME"] = "lo"
        if attempt:
            env |= {"SLICEWISE_JOB_ID": job_id, "SLICEWISE_ATTEMPT": str(attempt)}
            env["SLICEWISE_REPORT_FILE"] = str(self.folder / "report.json")
        result = self.folder / "result.pt"
        result.unlink(missing_ok=True)
        done = subprocess.run(self.command, cwd=self.folder, env=env, capture_output=True, text=True)
        if result.exists():
            assert done.returncode == 0, done.stderr
            return torch.load(result)
        assert done.returncode != 0 and "saved a checkpoint" in done.stderr, done.stderr
        return None


@pytest.mark.parametrize(
    ("script", "arguments", "launcher"),
    [
        pytest.param(LOOP, ["workers"], [], id="loop-with-workers"),
        pytest.param(LOOP, [], TWO_RANKS, id="loop-on-two-ranks"),
        pytest.param(TRAINER, [], [], id="trainer"),
        pytest.param(TRAINER, [], TWO_RANKS, id="trainer-on-two-ranks"),
    ],
)
def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one(tmp_path, script, arguments, launcher):
    training = Training(tmp_path, script, *arguments, launcher=launcher)
    unbroken = training.run()
    assert training.run(attempt=1, signal_at=7) is None
    assert 0 < json.loads((tmp_path / "report.json").read_text())["progress"] <= 7 / STEPS
    resumed = training.run(attempt=2)
    assert json.loads((tmp_path / "report.json").read_text())["progress"] > 7 / STEPS
    assert (unbroken["steps"], resumed["steps"]) == (STEPS, STEPS - 7)
    assert torch.equal(resumed["weights"], unbroken["weights"])


def test_a_loop_resumes_at_an_epochs_end_and_again_later(tmp_path):
    training = Training(tmp_path, LOOP)
    unbroken = training.run()
    assert not (tmp_path / "saved").exists()
    assert training.run(attempt=1, signal_at=5) is None
    assert training.run(attempt=2, signal_at=2) is None
    resumed = training.run(attempt=3)
    assert resumed["steps"] == STEPS - 7
    assert torch.equal(resumed["weights"], unbroken["weights"])


@pytest.mark.parametrize("script", [LOOP, TRAINER], ids=["loop", "trainer"])
def test_a_signal_on_the_last_step_adds_no_step(tmp_path, script):
    training = Training(tmp_path, script)
    assert training.run(attempt=1, signal_at=STEPS) is None
    assert training.run(attempt=2)["steps"] == 0


def test_a_loop_does_not_resume_another_jobs_work(tmp_path):
    training = Training(tmp_path, LOOP)
    assert training.run(attempt=1, signal_at=3) is None
    assert training.run(attempt=2, job_id="j2")["steps"] == STEPS
