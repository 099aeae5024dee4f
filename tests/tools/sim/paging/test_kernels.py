from functools import cache

import numpy as np
import pytest

from slicewise.paging import Techniques, slowdown
from slicewise_sim.paging.kernels import HELD_OUT, KERNELS
from slicewise_sim.paging.kernels.inputs import uniform
from slicewise_sim.paging.kernels.irregular import searched
from slicewise_sim.paging.kernels.sharing import factored
from slicewise_sim.paging.study import BASELINE, Study
from slicewise_sim.paging.tabulate import slowdowns

ALL = KERNELS | HELD_OUT


@cache
def study(name):
    return Study(ALL[name].build())


@pytest.mark.parametrize("name", HELD_OUT)
def test_the_classifier_is_right_on_held_out_kernels(name):
    assert study(name).classifier.access == ALL[name].access


@pytest.mark.parametrize(("access", "fit"), [("sharing", 0.9), ("irregular", 0.9)])
def test_the_table_matches_the_simulator(access, fit):
    studies = [study(name) for name, kernel in KERNELS.items() if kernel.access == access]
    assert [each.classifier.access for each in studies] == [access] * 3
    assert slowdowns(access, studies, [fit]) == pytest.approx([slowdown(access, fit)], rel=0.005), (
        "run python -m slicewise_sim.paging.tabulate"
    )


@pytest.mark.parametrize("name", [name for name, kernel in HELD_OUT.items() if kernel.access == "regular"])
def test_etc_hides_the_overflow_of_a_stream(name):
    assert study(name).performance(0.5, BASELINE) < 0.8
    assert 0.95 < study(name).performance(0.5, study(name).etc) <= 1


@pytest.mark.parametrize(
    ("name", "winner"), [("saxpy", "proactive_eviction"), ("atax", "throttling"), ("hotspot", "compression")]
)
def test_each_technique_wins_somewhere(name, winner):
    alone = {
        each: study(name).performance(0.5, Techniques(**{each: True}))
        for each in ("proactive_eviction", "throttling", "compression")
    }
    assert alone.pop(winner) > 1.05 * max(alone.values())


def test_the_factors_multiply_to_the_matrix():
    matrix = uniform(96, 96) + 96 * np.eye(96, dtype="f4")
    both = factored(matrix)
    assert np.allclose((np.tril(both, -1) + np.eye(96)) @ np.triu(both), matrix, atol=1e-4)


def test_the_search_finds_each_node_once():
    depths, levels = searched(np.array([[2, 1], [3, 0], [3, 3], [1, 2], [0, 0]]))
    assert depths.tolist() == [0, 1, 1, 2, -1]
    assert [level.tolist() for level in levels] == [[0], [2, 1], [3]]
