import csv
import json
import sys

import pytest

from slicewise_cli.main import main


@pytest.fixture
def simulate(tmp_path, monkeypatch, capsys):
    """Runs the command, and gives its figures and the schedule's rows; or its message, on bad input."""

    def run(workload, *options, cluster="1xA100-40GB"):
        if isinstance(workload, str | bytes):
            (tmp_path / "w.csv").write_bytes(workload.encode() if isinstance(workload, str) else workload)
            workload = tmp_path / "w.csv"
        arguments = [workload, "--cluster", cluster, "--schedule", tmp_path / "out.csv", "--json", *options]
        monkeypatch.setattr(sys, "argv", ["slicewise", "simulate", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        out, error = capsys.readouterr()
        if stopped.value.code:
            assert (stopped.value.code, out, error.count("\n")) == (2, "", 1)
            return error
        with (tmp_path / "out.csv").open() as file:
            return json.loads(out), list(csv.DictReader(file))

    return run
