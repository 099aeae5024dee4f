import uuid

import pytest

from tests.e2e.cluster import Cluster


@pytest.fixture(scope="module", params=["embedded", "kafka"])
def cluster(request, tmp_path_factory):
    """`slicewise dev` on the embedded bus, or a process per service on Kafka. Shared by a module's tests."""
    folder = tmp_path_factory.mktemp("cluster")
    if request.param == "embedded":
        with Cluster(str(folder / "state"), folder) as cluster:
            yield cluster.start_dev()
    else:
        address = f"kafka://{request.getfixturevalue('kafka_server')}?prefix=e2e-{uuid.uuid4().hex[:8]}."
        with Cluster(address, folder) as cluster:
            yield cluster.start_services()


@pytest.fixture
def own_cluster(address, tmp_path):
    """Nothing started yet, for tests that kill things."""
    with Cluster(address, tmp_path) as cluster:
        yield cluster
