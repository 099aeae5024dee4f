"""A fixture for users' own tests. pytest loads this in every run, so it imports little."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from slicewise_sim.replay.to_cores import Replay


@pytest.fixture
def slicewise_replay() -> Callable[..., "Replay"]:
    """`slicewise_replay(path, **options)` replays a recording or a memory log, as `slicewise replay` does."""
    from slicewise_sim.replay.from_file import ReplayOptions, replay_file

    def replay(path: str | os.PathLike[str], **options: Any) -> "Replay":
        return replay_file(Path(path), ReplayOptions(**options))

    return replay
