"""Any producer can run a job, and any consumer can watch it."""

import json
import shutil
import subprocess

from tests.conftest import missing
from tests.e2e.cluster import Cluster, eventually


def test_kcat_runs_a_job_and_sees_it_finish(kafka_server, tmp_path):
    if not shutil.which("kcat"):
        missing("kcat is not installed")
    kcat = ["kcat", "-b", kafka_server]

    def succeeded():
        lines = subprocess.check_output([*kcat, "-C", "-t", "slicewise.jobs", "-e", "-q"]).splitlines()
        return {job["id"] for job in map(json.loads, lines) if job["state"] == "succeeded"}

    with Cluster(f"kafka://{kafka_server}", tmp_path) as cluster:
        cluster.start_services()
        codecs = ("none", "gzip", "snappy", "lz4", "zstd")
        for codec in codecs:
            # Padded, or the producer would not bother to compress it.
            request = b'{"command":["python","-c","print(1)"]}' + b" " * 500 + b"\n"
            subprocess.run([*kcat, "-P", "-t", "slicewise.requests", "-z", codec], input=request, check=True)
        eventually(lambda: len(succeeded()) == len(codecs))
        assert {cluster.output(job_id) for job_id in succeeded()} == {"1\n"}
