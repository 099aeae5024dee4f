from slicewise.interactive import INTERACTIVE_WORKLOAD
from tests.services.placement.rig import Rig


def test_a_shell_teaches_the_pool_nothing():
    rig = Rig()
    for name, workload in (("shell", INTERACTIVE_WORKLOAD), ("batch", "w")):
        rig.submit(name, workload=workload, memory="30GiB", restart="never")
        rig.exit(name, None, peak_mib=20_000)
    assert [*rig.core.store.workloads] == ["default/w"]
    assert len(rig.core.store.history.first_peaks_mib) == 1
