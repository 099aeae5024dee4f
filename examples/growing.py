"""A job whose memory grows, which reports its progress and resumes from a checkpoint.

It needs only Python. On an emulated GPU its resident memory stands in for GPU memory.
"""

import argparse
import os
import time
from pathlib import Path

from slicewise import job


def result_of_step() -> bytes:
    return b"x" * 100_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--step-s", type=float, default=0.04)
    options = parser.parse_args()

    # Named after the job, so that no other job resumes from it.
    checkpoint = Path(f"growing-{os.environ.get('SLICEWISE_JOB_ID', 'local')}.checkpoint")
    done = int(checkpoint.read_text()) if checkpoint.exists() else 0
    results = [result_of_step() for _ in range(done)]
    print(f"starting at step {done}")

    def save() -> None:
        checkpoint.write_text(str(len(results)))
        print(f"saved at step {len(results)}")

    job.on_checkpoint(save)
    while len(results) < options.steps:
        time.sleep(options.step_s)
        results.append(result_of_step())
        job.report(len(results), options.steps)

    checkpoint.unlink(missing_ok=True)
    print(f"finished {len(results)} steps")


if __name__ == "__main__":
    main()
