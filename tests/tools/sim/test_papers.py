from benchmarks import papers_mfi
from slicewise.gpu.cluster import parse_cluster
from slicewise_placement.plugins import POLICIES
from slicewise_placement.settings import PoolSettings
from slicewise_sim.engine.modelled import ModelledJob
from slicewise_sim.engine.simulation import Scenario, Simulation


def test_a_baseline_that_takes_the_gpu_first_rejects_what_fits_elsewhere(monkeypatch):
    """A 1g at the first start leaves seven free slices, but none on which a 4g may start."""
    naive = "first-fit, GPU first"
    monkeypatch.setitem(POLICIES, naive, papers_mfi.GPU_FIRST[naive])
    jobs = [ModelledJob(name, "", 0, {"profile": name}, 1000) for name in ("1g.10gb", "4g.40gb")]

    def rejected(policy):
        scenario = Scenario(parse_cluster("2xA100-80GB"), PoolSettings(policy=policy), reject_when_full=True)
        return list(Simulation(scenario, jobs).run().rejections)

    assert (rejected(naive), rejected("first-fit")) == (["4g.40gb"], [])
