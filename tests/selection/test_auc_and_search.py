"""AUC as a loss, and what `select` says of its own search."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close

import statreg as sr
from statreg.selection.search import error_of_choosing


@pytest.fixture(scope="module")
def patients():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.integers(6, size=150), "z": rng.normal(size=150)})
    return data.assign(y=1 * (data.x + 2 * rng.normal(size=150) > 3), w=rng.uniform(1, 3, 150))


def pairs(y, predictions):
    """For each success and each failure: 1 if they are in order, and 1/2 for a tie."""
    return (np.sign(np.subtract.outer(predictions[y == 1], predictions[y == 0])) + 1) / 2


@pytest.mark.parametrize("weights", [None, sr.Sampling("w")])
def test_auc_counts_the_pairs_within_folds(patients, weights):
    fit = sr.fit("y ~ x", patients, family="binomial", weights=weights)
    cv, right, every = sr.cross_validate(fit, 5, loss="auc"), 0.0, 0.0
    for _, fold in patients.assign(p=cv.predictions).groupby(cv.folds):
        y, w = fold.y.to_numpy(), fold.w.to_numpy() ** (weights is not None)
        both = np.outer(w[y == 1], w[y == 0])
        right, every = right + (both * pairs(y, fold.p.to_numpy())).sum(), every + both.sum()
    assert cv.error == pytest.approx(1 - right / every)
    assert f"the AUC is {right / every:.4g}" in repr(cv)


def test_the_standard_error_of_auc_is_delongs(patients):
    train, test = patients[:50], patients[50:]
    found = sr.select(["y ~ x", "y ~ 1"], train, family="binomial", validation=test, loss="auc")
    order = pairs(test.y.to_numpy(), test.x.to_numpy())
    variance = sum(order.mean(axis).var() / order.shape[1 - axis] for axis in (0, 1))
    assert_close(found.table.cv_error, [1 - order.mean(), 0.5])
    assert found.table.cv_se[0] == pytest.approx(np.sqrt(variance * 100 / 99))


def test_auc_needs_classes_and_pairs(patients):
    with pytest.raises(sr.InputError, match="binomial"):
        sr.cross_validate(sr.fit("z ~ x", patients), loss="auc")
    with pytest.raises(sr.InputError, match="no test fold has both"):
        sr.cross_validate(sr.fit("y ~ x", patients[:20], family="binomial"), "loo", loss="auc")


def test_sampling_weights_average_each_rows_own_log_loss(patients):
    fit = sr.fit("z ~ x", patients[:40], weights=sr.Sampling("w"))
    cv, w = sr.cross_validate(fit, "loo", loss="log"), patients.w[:40] / patients.w[:40].mean()
    losses = []
    for row in range(40):
        rest = sr.fit("z ~ x", patients[:40].drop(row), weights=w.drop(row))
        error = patients.z[row] - rest.predict(patients[row : row + 1]).item()
        losses.append(np.log(2 * np.pi * rest.sigma2) / 2 + error**2 / (2 * rest.sigma2))
    assert cv.error == pytest.approx(np.average(losses, weights=w))


def test_the_error_of_a_search_among_equals_is_not_the_least_error():
    rng, found = np.random.default_rng(0), []
    for _ in range(200):
        # Forty candidates, each of whose losses has the mean 1.
        rivals = [SimpleNamespace(losses=row, shares=1.0) for row in rng.chisquare(1, (40, 30))]
        error, _ = error_of_choosing(rivals, np.ones(30, bool), None, np.zeros(40), 0)
        found.append([min(rival.losses.mean() for rival in rivals), error])
    least, allowed = np.mean(found, axis=0)
    assert least < 0.6
    assert abs(allowed - 1) < 3 * np.std(found, axis=0)[1] / np.sqrt(200)


def test_a_clear_winner_keeps_its_own_error_and_a_close_one_does_not(patients):
    clear = sr.select(["y ~ x", "y ~ 1"], patients)
    assert_close([clear.error, clear.se], clear.table.loc[0, ["cv_error", "cv_se"]])
    close = sr.select("z ~ cos({k} * w)", patients, k=range(20, 40))
    assert close.error > close.table.cv_error.min()


def test_a_search_by_aic_is_repeated_in_each_fold(patients):
    formulas = ["z ~ 1", "z ~ x", "z ~ w"]
    found = sr.select(formulas, patients, criterion="aic")
    folds, errors = sr.cross_validate(found.best).folds, []
    for k in range(10):
        train, test = patients[folds != k], patients[folds == k]
        best = min((sr.fit(formula, train) for formula in formulas), key=lambda fit: fit.aic)
        errors.append(test.z - best.predict(test))
    assert found.error == pytest.approx((pd.concat(errors) ** 2).mean())


def test_a_chosen_fit_says_so_even_when_saved(patients, tmp_path):
    found = sr.select("z ~ poly(w, {m})", patients, m=[1, 2, 3])
    found.best.with_cov("HC3").save(tmp_path / "fit")
    note = sr.load(tmp_path / "fit").notes[0]
    assert note.startswith("Chosen by sr.select from 3 candidates, by leave-one-out")
    assert f"{found.error:.5g}" in note
    assert not any("select" in note for note in sr.fit(found.best.formula, patients).notes)


def test_a_weighted_sample_has_no_aic(patients):
    with pytest.raises(sr.InputError, match="no likelihood for criterion='aic'"):
        sr.select(["z ~ 1", "z ~ x"], patients, weights=sr.Sampling("w"), criterion="aic")
