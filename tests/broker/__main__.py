"""`python -m tests.broker COMMAND...` runs a command with SLICEWISE_BUS set to a broker of its own."""

import os
import subprocess
import sys

from tests.broker import running_broker

with running_broker() as server:
    status = subprocess.run(sys.argv[1:], env=os.environ | {"SLICEWISE_BUS": f"kafka://{server}"}).returncode
sys.exit(status)
