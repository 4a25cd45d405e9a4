"""Regression on the dummies of several factors, against dense least squares."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from statreg.linalg.grouped import GroupedColumns
from statreg.linalg.levels import absorption
from statreg.linalg.levels.absorbed_effects import AbsorbedEffects
from statreg.linalg.levels.absorption import Absorption
from statreg.linalg.levels.connected import connected_sets, rank_bound, uninformative
from statreg.linalg.levels.dummies import Dummies
from statreg.linalg.levels.iterative import factorisation_cost
from statreg.linalg.levels.tiers import Tiers


def factor(codes):
    codes = np.unique(codes, return_inverse=True)[1]
    return GroupedColumns(codes, codes.max() + 1)


def random_design(seed):
    """Two to four factors: crossed, nested, or in sets that no row joins."""
    random = np.random.default_rng(seed)
    n, island = 120, random.integers(random.integers(1, 4), size=120)
    columns = [random.integers(random.integers(1, 30), size=n) for _ in range(2 + seed % 3)]
    columns[:2] = [codes + 100 * island for codes in columns[:2]]
    if seed % 5 == 0:
        columns[-1] = columns[0] // 3
    return [*map(factor, columns)], random.lognormal(0, 2, n), random


def dense(factors):
    return np.hstack([np.eye(Z.levels)[Z.codes] for Z in factors])


def fitted(system, factors, weights, values):
    sums = [np.hstack([Z.inner(weights * v) for v in values.T]) for Z in factors]
    lengths = np.sqrt(weights @ values**2)
    effects, converged = system.solve(sums, 1e-10 * lengths, 1e-14 * lengths)
    assert converged
    return sum(each[Z.codes] for Z, each in zip(factors, effects, strict=True))


@pytest.mark.parametrize("direct", [0, 12, 500])
@pytest.mark.parametrize("factorise", [False, True])
def test_every_route_gives_the_least_squares_fit(direct, factorise):
    for seed in range(12):
        factors, weights, random = random_design(seed)
        values, D, root = random.normal(size=(120, 2)), dense(factors), np.sqrt(weights)[:, None]
        tiers = Tiers(factors, direct)
        tiers.slow = factorise
        expected = D @ np.linalg.lstsq(D * root, values * root, rcond=1e-10)[0]
        found = fitted(Absorption(tiers, weights), factors, weights, values)
        assert_allclose(found, expected, atol=1e-7)


def test_the_rank_is_exact_for_two_factors_or_few_levels_and_else_never_too_low():
    for seed in range(30):
        factors, weights, _ = random_design(seed)
        rank = np.linalg.matrix_rank(dense(factors))
        bound, is_exact = rank_bound(factors, [np.ones(Z.levels, bool) for Z in factors])
        assert bound == rank if is_exact or len(factors) == 2 else bound >= rank
        assert Absorption(Tiers(factors, 0), weights).rank == rank
        assert Absorption(Tiers(factors), weights).rank == rank


def test_stayers_prove_the_rank_and_a_hidden_cohort_is_still_found():
    worker, year = np.divmod(np.arange(2400), 6)
    firm = np.where(year > 3, worker * 7, worker) % 150
    for second, is_exact in [(firm, True), (worker % 150 + year, False)]:
        factors = [factor(worker), factor(second), factor(year)]
        assert rank_bound(factors, [np.ones(Z.levels, bool) for Z in factors]).is_exact == is_exact
        system, D = Absorption(Tiers(factors, 10), 1.0), dense(factors)
        assert system.tiers.middle
        assert system.rank == np.linalg.matrix_rank(D.T @ D, hermitian=True)


def chain(firms):
    """Each worker moves to the next firm, so that the graph is one long path."""
    workers = np.arange(2 * (firms - 1)).repeat(2)
    return [factor(workers), factor(workers // 2 + np.tile([0, 1], len(workers) // 2))]


@pytest.mark.parametrize("room", [True, False])
def test_a_long_chain_is_solved_to_its_far_end(room, monkeypatch):
    if not room:
        monkeypatch.setattr(absorption, "_MOST_CELLS", 0)
    factors, tiers = chain(700), Tiers(chain(700))
    # A slow drift along the chain, for which the residual is small long before the error is.
    drift = np.cos(factors[1].codes / 700 * np.pi)[:, None]
    found = fitted(Absorption(tiers, 1.0), factors, np.ones(len(drift)), drift)
    assert_allclose(found, drift, atol=1e-9)
    assert tiers.slow == room


def test_connected_sets_are_found_past_the_first_sample():
    first, second = chain(300)
    kept = first.codes // 2 != 100
    first, second = (factor(np.repeat(Z.codes[kept], 5)) for Z in (first, second))
    workers, firms = connected_sets(first, second)
    assert firms.tolist() == [0] * 101 + [1] * 199
    assert np.array_equal(workers[first.codes], firms[second.codes])


def test_dropping_goes_on_until_every_level_is_informative():
    for seed in range(20):
        factors, _, random = random_design(seed)
        ways, kept = random.choice([-1.0, -1.0, 1.0], 120), np.ones(120, bool)
        for _ in range(120):
            for Z in factors:
                same = (Z.codes[:, None] == Z.codes) & kept
                kept &= np.abs(same @ ways) < same.sum(axis=1)
        dropped = np.concatenate(uninformative(factors, ways))
        assert sorted(dropped) == np.flatnonzero(~kept).tolist()
    path = np.arange(200)
    assert len(uninformative([factor(path // 2), factor((path + 1) // 2)], None)[0]) == 200


def test_the_errors_and_the_estimable_rows_are_those_of_a_pseudo_inverse():
    for seed in range(12):
        factors, weights, random = random_design(seed)
        effects, D = AbsorbedEffects((), (), 0, Dummies(factors, weights), None), dense(factors)
        inverse = np.linalg.pinv(D.T * weights @ D, 1e-12, hermitian=True)
        assert_allclose(effects.variances(factors), (D @ inverse * D).sum(axis=1), rtol=1e-6)
        sums = [Z.inner(weights) for Z in factors]
        assert_allclose(effects.variances_of_sums(sums), weights.sum())
        new = [GroupedColumns(random.permutation(Z.codes), Z.levels) for Z in factors]
        outside = dense(new) - dense(new) @ np.linalg.pinv(D, 1e-10) @ D
        assert np.array_equal(effects.undetermined(new), np.abs(outside).max(axis=1) > 1e-8)


def test_a_tree_of_cliques_is_seen_to_factorise_cheaply():
    random, count = np.random.default_rng(0), 2000
    parents = (random.random(count) * (3 * np.arange(count) + 1)).astype(int)
    members = np.c_[parents, 1 + np.arange(3 * count).reshape(count, 3)]
    table = factor(np.arange(count).repeat(4)).cross(factor(members.ravel()))
    graph = table.T @ table
    assert factorisation_cost(graph)[0] < 2 * graph.nnz
    mixed = factor(np.arange(count).repeat(4)).cross(factor(random.integers(500, size=4 * count)))
    assert factorisation_cost(mixed.T @ mixed)[0] > 500**2 / 4


@pytest.mark.parametrize("direct", [0, 4, 500])
def test_strips_of_the_largest_factor_add_up_to_the_whole(direct, monkeypatch):
    monkeypatch.setattr(absorption, "THREADED_ROWS", 0)
    random = np.random.default_rng(0)
    factors = [factor(random.integers(levels, size=300)) for levels in (41, 12, 3)]
    weights, values = random.uniform(0.5, 2, 300), random.normal(size=(300, 2))
    root, D = np.sqrt(weights)[:, None], dense(factors)
    expected = D @ np.linalg.lstsq(root * D, root * values, rcond=None)[0]
    system = Absorption(Tiers(factors, direct), weights)
    assert_allclose(fitted(system, factors, weights, values), expected, atol=1e-8)
