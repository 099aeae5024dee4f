"""How long `slicewise simulate` takes over Alibaba's whole trace, as a whole process."""

import json
import statistics
import subprocess
import time

from benchmarks.report import SLICEWISE, data_folder, print_markdown

CLUSTER = "8x8xA100-80GB"
RUNS = 3

if __name__ == "__main__":
    trace = data_folder() / "traces/openb_pod_list_default.csv"
    rows = []
    for sizing in ("default", "whole-gpu"):
        times_s = []
        for _ in range(RUNS):
            began_s = time.perf_counter()
            command = [SLICEWISE, "simulate", str(trace), "--cluster", CLUSTER, "--sizing", sizing, "--json"]
            figures = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
            times_s.append(time.perf_counter() - began_s)
        shown = [f"{figures[name]:,.0f}" for name in ("jobs", "succeeded", "mean_wait_s", "gpu_hours")]
        rows.append([f"`{sizing}`", f"{statistics.median(times_s):.1f}", *shown])
    print_markdown(["Sizing", "Wall time, s", "Jobs", "Succeeded", "Mean wait, s", "GPU hours"], rows)
