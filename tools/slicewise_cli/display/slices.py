"""A GPU's slices in a terminal, side by side as they lie in its memory."""

from collections.abc import Callable

from rich.text import Text

from slicewise.events.status import GpuStatus, SliceStatus


def side_by_side(gpu: GpuStatus, width: int, draw: Callable[[SliceStatus, int], Text]) -> Text:
    """`draw` is given each slice and its width. A space follows each."""
    line, columns = Text(no_wrap=True), max(1, gpu.memory_slices)
    for slice_ in sorted(gpu.slices, key=lambda found: found.start):
        left, right = (
            width * min(at, columns) // columns for at in (slice_.start, slice_.start + slice_.size)
        )
        if right - left > 1:
            line.pad_right(max(0, left - line.cell_len))
            line.append(draw(slice_, right - left - 1)).append(" ")
    return line


def memory_bar(label: str, width: int, share: float, colour: str) -> Text:
    """The label, over a bar that shows how full the slice is."""
    bar = Text(label, style="underline")
    bar.truncate(width, overflow="ellipsis", pad=True)
    bar.stylize(f"black on {colour}", 0, round(len(bar) * min(1, max(0, share))))
    return bar
