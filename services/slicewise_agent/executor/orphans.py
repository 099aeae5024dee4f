"""Ends the processes of an attempt whose supervisor was killed."""

from collections.abc import Iterator
from contextlib import suppress

import psutil

from slicewise_agent.node.journal import Entry
from slicewise_agent.supervisor import files, groups, tree

_START_TOLERANCE_S = 5


def end_orphans(entry: Entry) -> bool:
    """Says whether none is left."""
    groups.forbid_forks(entry.setup.cgroups)
    orphans = groups.members(entry.setup.cgroups).union(_recognised(entry))
    tree.kill(orphans)
    groups.remove(entry.setup.cgroups)
    return not orphans


def _recognised(entry: Entry) -> Iterator[int]:
    """Without control groups: its first process, those with its environment, and their children."""
    started, mark = files.load(entry.folder / "started.json") or {}, str(entry.report_file)
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            is_first = (
                process.pid == started.get("pid")
                and abs(process.create_time() - started["started_s"]) < _START_TOLERANCE_S
            )
            if is_first or process.environ().get("SLICEWISE_REPORT_FILE") == mark:
                family = [process, *process.children(recursive=True)]
                yield from (each.pid for each in family if each.status() != psutil.STATUS_ZOMBIE)
