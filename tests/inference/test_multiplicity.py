"""The laws of the largest |t|, against SciPy's studentised range and against simulation."""

import numpy as np
import pytest
from helpers import assert_close
from scipy import stats

from statreg.inference.multiplicity import dunnett, tukey


@pytest.mark.parametrize(("means", "df"), [(3, 1), (4, 2.5), (10, 40), (200, 500), (5, np.inf)])
def test_tukey(means, df):
    law, sizes = tukey(means * (means - 1) // 2), np.array([0.5, 2.5, 4.5])
    expected = stats.studentized_range.sf(sizes * 2**0.5, means, df)
    assert_close(law.p_values(-sizes, np.full(3, df)), expected, 1e-6)
    critical = law.critical_values(0.05, np.array([df]))
    assert_close(stats.studentized_range.sf(critical * 2**0.5, means, df), [0.05], 1e-5)


def test_far_in_the_tail_the_tests_seldom_exceed_together():
    p = tukey(3).p_values(np.array([20.0, np.inf]), np.full(2, 300.0))
    assert_close(p, [6 * stats.t.sf(20, 300), 0], 1e-3)


def test_independent_normal_tests_give_sidaks_p():
    sizes = np.array([0.3, 2.0, 4.0])
    expected = 1 - (1 - 2 * stats.norm.sf(sizes)) ** 6
    assert_close(dunnett(np.eye(6)).p_values(sizes, np.full(3, np.inf)), expected, 1e-6)


@pytest.mark.parametrize("kind", ["one factor", "random walk", "identical"])
def test_dunnetts_family_wise_error(kind):
    rng = np.random.default_rng(0)
    root = {
        "one factor": np.column_stack([np.ones(6), np.diag(rng.uniform(0.3, 3, 6))]),
        "random walk": np.tril(np.ones((6, 6))),
        "identical": np.ones((3, 1)),
    }[kind]
    root /= np.linalg.norm(root, axis=1, keepdims=True)
    largest = np.abs(root @ rng.normal(size=(root.shape[1], 200_000))).max(axis=0)
    largest /= np.sqrt(rng.chisquare(8, len(largest)) / 8)
    critical = dunnett(root @ root.T).critical_values(0.05, np.array([8.0]))
    assert abs((largest > critical).mean() - 0.05) < 0.002


@pytest.mark.parametrize("df", [3.0, 2000.0])
def test_many_tests_get_the_p_values_that_a_few_would(df):
    sizes, method = np.linspace(0, 33, 9001), tukey(499_500)
    many, few = (method.p_values(t, np.full(len(t), df)) for t in (sizes, sizes[::50]))
    np.testing.assert_allclose(many[::50], few, 1e-6)
