"""What the benchmarks share."""

import argparse
import statistics
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

SLICEWISE = str(Path(sys.executable).with_name("slicewise"))


def data_folder() -> Path:
    parser = argparse.ArgumentParser()
    parser.add_argument(
        "--data", type=Path, required=True, help="the folder that docs/benchmarks.md describes"
    )
    folder: Path = parser.parse_args().data
    return folder


def spread_ms(times_s: Sequence[float]) -> list[str]:
    """The median, the least and the greatest."""
    return [f"{1000 * pick(times_s):.0f}" for pick in (statistics.median, min, max)]


def print_markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)
    print()
