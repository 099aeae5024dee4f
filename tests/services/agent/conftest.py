import pytest

from tests.services.agent.rig import open_folder


@pytest.fixture
def folder():
    with open_folder() as folder:
        yield folder
