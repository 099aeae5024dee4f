"""A stand-in for a GPU job: `job.py SECONDS FIRST_MIB LAST_MIB` holds real memory, growing steadily."""

import sys
import time

if __name__ == "__main__":
    duration_s, first_mib, last_mib = map(float, sys.argv[1:])
    began_s, held = time.monotonic(), list[bytes]()
    while (share := (time.monotonic() - began_s) / duration_s) < 1:
        while len(held) / 16 < first_mib + share * (last_mib - first_mib):
            held.append(b"x" * 2**16)
        time.sleep(0.05)
    print(f"done, holding {len(held) / 16:.0f} MiB")
