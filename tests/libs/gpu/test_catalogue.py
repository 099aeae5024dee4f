import json

import pytest

from slicewise.gpu.catalogue import CATALOGUE
from slicewise.gpu.geometry import GpuModel, Profile
from tests.paths import SHARED

GEOMETRY = SHARED / "data" / "mig-geometry.json"


@pytest.fixture(scope="module")
def published():
    if not GEOMETRY.is_file():
        pytest.skip("the published figures, ../shared/data/mig-geometry.json, are not beside this checkout")
    return json.loads(GEOMETRY.read_text())


def test_the_catalogue_has_the_published_models(published):
    assert set(CATALOGUE) == set(published)


@pytest.mark.parametrize("name", CATALOGUE)
def test_an_entry_equals_the_published_figures(published, name):
    facts, entry = published[name], CATALOGUE[name]
    profiles = tuple(
        Profile(profile_name, p["compute"], p["size"], p["memory_mib"], tuple(p["starts"]))
        for profile_name, p in facts["profiles"].items()
    )
    # The file gives the board's whole memory. The catalogue gives what is known to be usable.
    usable_mib = max((profile.memory_mib for profile in profiles), default=facts["memory_mib"])
    assert entry.model == GpuModel(
        name, usable_mib, facts["compute_slices"], facts["memory_slices"], profiles
    )
    assert (entry.idle_w, entry.max_w) == (facts["idle_w"], facts["tdp_w"])
    assert list(entry.nvml_names) == facts["nvml_names"]
