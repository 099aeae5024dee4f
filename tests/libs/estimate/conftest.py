import json

import pytest

from tests.libs.estimate.configs import MISTRAL


@pytest.fixture
def config_file(tmp_path):
    path = tmp_path / "config.json"
    path.write_text(json.dumps(MISTRAL, indent=2))
    return path
