"""`python -m benchmarks [--data FOLDER] [NAME...]`"""

import argparse
import subprocess
import sys
from pathlib import Path

LIVE = ("start_up", "latency", "predictor")
NEED_DATA = ("trace", "estimates", "forecasts", "sizing")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", default=[*LIVE, *NEED_DATA])
parser.add_argument("--data", type=Path, default=Path("../shared/data"))
arguments = parser.parse_args()
for name in arguments.names:
    print(f"\n## {name}\n", flush=True)
    if name in NEED_DATA and not arguments.data.is_dir():
        print(f"Skipped: {arguments.data} is absent. docs/benchmarks.md says what it holds.")
        continue
    options = ["--data", str(arguments.data)] if name in NEED_DATA else []
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *options], check=True)
