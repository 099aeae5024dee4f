"""The demo's live view: each GPU's slices, their memory, and what has just happened."""

from rich.console import Group, RenderableType
from rich.text import Text

from slicewise.events.status import Decision, GpuStatus, Job, Node, SliceStatus
from slicewise.events.telemetry import Sample
from slicewise_cli.display.slices import memory_bar, side_by_side
from slicewise_cli.serving.demo.workload import GROWING_JOB, JOBS, SIZING, SLICED

_CELL_WIDTH = 9
_RECENT_LINES = 6
_SHOWN_KINDS = ("place", "restart", "end")


class DemoView:
    def __init__(self) -> None:
        self.jobs: dict[str, Job] = {}
        self.nodes: dict[str, Node] = {}
        self.decisions: list[str] = []
        self._used_mib: dict[str, float] = {}

    @property
    def finished(self) -> bool:
        return sum(job.finished for job in self.jobs.values()) == len(JOBS) * len(SIZING)

    def update(self, event: Job | Node | Sample) -> None:
        if isinstance(event, Sample):
            self._used_mib[event.attempt.job] = event.used_mib
        elif isinstance(event, Node):
            self.nodes[event.pool] = event
        else:
            known = len(self.jobs[event.key].decisions) if event.key in self.jobs else 0
            self.jobs[event.key] = event
            if event.pool == SLICED:
                new = (decision for decision in event.decisions[known:] if decision.kind in _SHOWN_KINDS)
                self.decisions += [f"{event.id}: {_in_brief(decision)}" for decision in new]

    def render(self) -> RenderableType:
        lines: list[RenderableType] = []
        for pool in SIZING:
            states = [job.state for job in self.jobs.values() if job.pool == pool]
            counts = ", ".join(
                f"{states.count(state)} {state}" for state in ("queued", "running", "succeeded")
            )
            lines.append(Text.assemble("\n", (pool, "bold"), f"  emulated GPUs  {counts}"))
            for gpu in self.nodes[pool].gpus if pool in self.nodes else ():
                lines += self._gpu_lines(gpu)
        recent = [line for line in self.decisions if line.startswith(GROWING_JOB.name)] + self.decisions[
            -_RECENT_LINES:
        ]
        return Group(*lines, Text(), *(Text(line, style="dim") for line in dict.fromkeys(recent)))

    def _gpu_lines(self, gpu: GpuStatus) -> list[Text]:
        """A line of names, over a line of bars that show how full each slice is."""
        width = _CELL_WIDTH * gpu.memory_slices
        return [
            Text.assemble(f" GPU {gpu.index} ", side_by_side(gpu, width, _name), no_wrap=True),
            Text.assemble(" " * 7, side_by_side(gpu, width, self._bar), no_wrap=True),
        ]

    def _bar(self, slice_: SliceStatus, width: int) -> Text:
        share = self._used_mib.get(slice_.job or "", 0) / slice_.memory_mib
        return memory_bar(slice_.profile, width, share, _colour(slice_))


def _name(slice_: SliceStatus, width: int) -> Text:
    name = slice_.job.rpartition("/")[2] if slice_.job else "idle"
    return Text(name.center(width), f"reverse {_colour(slice_)}")


def _colour(slice_: SliceStatus) -> str:
    if not slice_.job:
        return "bright_black"
    return "yellow" if slice_.job.endswith(f"/{GROWING_JOB.name}") else "cyan"


def _in_brief(decision: Decision) -> str:
    if decision.kind == "restart":
        return f"RESTARTS EARLY: {decision.reason}"
    return str(decision.fields.get("place", decision.reason))
