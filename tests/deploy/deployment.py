"""The files in deploy/, and the programs that check them."""

import os
import shlex
import shutil
import subprocess

import pytest
import yaml

from tests.paths import ROOT

DEPLOY = ROOT / "deploy"


def run_tool(name, *arguments, check=True):
    """`tests/install-tools` puts them in .cache/tools, where it can get them."""
    path = os.pathsep.join([os.environ["PATH"], str(ROOT / ".cache/tools/bin")])
    if not (program := shutil.which(name, path=path)):
        pytest.skip(f"{name} is not installed")
    done = subprocess.run([program, *map(str, arguments)], cwd=ROOT, capture_output=True, text=True)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


def compose_services(*overrides):
    """Slicewise's own, each with its command as a list."""
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    for name in overrides:
        override = yaml.safe_load((ROOT / name).read_text().replace("!reset", ""))
        for service, changes in override["services"].items():
            variables = services[service]["environment"] | changes.get("environment", {})
            services[service] |= changes | {"environment": variables}
    ours = {name: service for name, service in services.items() if "build" in service}
    return {name: service | {"command": shlex.split(service["command"])} for name, service in ours.items()}
