"""What the design promises of the store, the phases and the reasons."""

import re
from pathlib import Path

import pytest

import slicewise_placement
from slicewise.events import reasons
from slicewise_placement.state.records import Meta, TenantRecord
from slicewise_placement.state.store import Store
from tests.services.placement.rig import Rig

SOURCE = Path(slicewise_placement.__file__).parent


def test_the_store_notices_what_is_added_assigned_to_and_deleted():
    store = Store(Meta("epoch"))
    store.tenants["a"], store.tenants["b"], store.tenants["c"] = (TenantRecord(name, 0) for name in "abc")
    assert store.take_changes()["tenant"] == ["a", "b", "c"]
    store.tenants["c"].held_gpus = store.tenants["b"].held_gpus + 1
    del store.tenants["a"]
    assert [keys for keys in store.take_changes().values() if keys] == [["c", "a"]]


def test_only_one_module_changes_a_jobs_phase():
    writers = [file for file in SOURCE.rglob("*.py") if re.search(r"\.phase(, [\w.]+)* = ", file.read_text())]
    assert writers == [SOURCE / "jobs" / "transitions.py"]


def test_a_move_that_is_not_in_the_table_is_refused():
    rig = Rig()
    rig.submit("done")
    rig.exit("done")
    with pytest.raises(AssertionError):
        rig.core.jobs.requeue(rig.record("done"))


def test_a_reason_has_its_sentence_and_the_fields_of_the_reason_within():
    reason = reasons.STOPPING(because=reasons.TIME_LIMIT(limit_s=5400))
    assert (reason.code, reason.fields) == ("stopping", {"because": "time-limit", "limit_s": 5400})
    assert reason.text == "stopping: it reached its time limit of 90 min"
    reason = reasons.FORECAST(detail="it {grows}", needed_mib=9000, slice_mib=4864)
    assert reason.text == "it {grows}, so it may need 9,000 MiB where its slice has 4,864 MiB"
    assert reason.fields == {"needed_mib": 9000, "slice_mib": 4864}


def test_every_reason_is_used():
    source = "".join(
        file.read_text() for top in ("libs", "services") for file in SOURCE.parents[1].glob(f"{top}/**/*.py")
    )
    names = [name for name, code in vars(reasons).items() if isinstance(code, reasons.Code)]
    assert len(names) == len(reasons.CODES)
    assert [name for name in names if len(re.findall(rf"\b{name}\b", source)) < 2] == []
