"""How long the command and the import take, as whole processes."""

import subprocess
import sys
import time

from benchmarks.report import SLICEWISE, print_markdown, spread_ms

RUNS = 20
COMMANDS = {
    "`slicewise --help`": [SLICEWISE, "--help"],
    "`import slicewise`": [sys.executable, "-c", "import slicewise"],
    "`from slicewise import Client`": [sys.executable, "-c", "from slicewise import Client"],
}


def run_s(command: list[str]) -> float:
    began_s = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began_s


if __name__ == "__main__":
    rows = [
        [name, *spread_ms([run_s(command) for _ in range(RUNS + 1)][1:])]
        for name, command in COMMANDS.items()
    ]
    print_markdown(["Process", "Median ms", "Least", "Most"], rows)
