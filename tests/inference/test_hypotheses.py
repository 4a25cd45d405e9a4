"""Hypotheses written as text, against the matrices that they stand for."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close

import statreg as sr
from statreg.inference.constraints import read_constraints

DATA = pd.DataFrame(
    {"x": [1.0, 2, 3, 4, 5, 6], "z": [1.0, 0, 2, 1, 4, 2], "y": [2.1, 1.9, 5.2, 4.8, 9.1, 8.0]}
)
PLAIN = ["Intercept", "x", "xx", "e", "z"]
AWKWARD = [*PLAIN, "g[T.a, b = c]", "x:g[T.-1]", "I(x - z)", "poly(x, 2)[1]", "a b", "x.1"]
NUMBERS = ["0", "1", "2", "3.5", ".25", "4.", "1e-3", "2E+2", "10"]


def test_a_chain_of_equalities_is_a_constraint_for_each_link():
    found = sr.fit("y ~ x + z", DATA).test("x = z = 0")
    assert (found.df_num, found.df_den) == (2, 3)
    assert round(found.fvalue, 1) == 1515.4


@pytest.mark.parametrize(
    ("hypothesis", "row", "value"),
    [
        ("x = -1", [0, 1, 0], -1),
        ("x = -z", [0, 1, 1], 0),
        ("x = 1e-3", [0, 1, 0], 0.001),
        ("x == 007", [0, 1, 0], 7),
        ("-x - -z = 2^-1", [0, -1, 1], 0.5),
        ("(x + z) / 2 =\n Intercept", [-1, 0.5, 0.5], 0),
        ({"x + z": -2}, [0, 1, 1], -2),
        (([[0, 1, 1]], [2]), [0, 1, 1], 2),
    ],
)
def test_signs_exponents_and_brackets(hypothesis, row, value):
    fit = sr.fit("y ~ x + z", DATA)
    expected = (fit.params @ row - value) ** 2 / (row @ fit.cov_params().to_numpy() @ row)
    assert_close(fit.test(hypothesis).fvalue, expected)


def random_side(random, names, depth):
    """Text, and its exact multiples of the names followed by its constant."""
    form, space = np.full(len(names) + 1, Fraction(0)), " " * random.integers(2)
    kind = random.integers(7 if depth else 2)
    if kind == 0:
        form[at := random.integers(len(names))] = Fraction(1)
        return names[at], form
    if kind == 1:
        form[-1] = Fraction(text := str(random.choice(NUMBERS)))
        return text, form
    text, form = random_side(random, names, depth - 1)
    other, more = random_side(random, names, depth - 1)
    number = str(random.choice(NUMBERS[1:]))
    return [
        (f"{text}{space}+{space}{other}", form + more),
        (f"{text}{space}-{space}({other})", form - more),
        (f"-{space}({text})", -form),
        (f"{number}{space}*{space}({text})", form * Fraction(number)),
        (f"({text}){space}/{space}{number}", form / Fraction(number)),
    ][kind - 2]


def random_hypothesis(seed, names):
    random, texts, rows = np.random.default_rng(seed), [], []
    for _ in range(random.integers(1, 4)):
        sides = [random_side(random, names, 3) for _ in range(random.integers(1, 4))]
        texts.append(" = ".join(text for text, _ in sides))
        forms = np.array([form for _, form in sides])
        rows += list(forms if len(sides) == 1 else forms[:-1] - forms[1:])
    rows = np.array(rows, float)
    return ", ".join(texts), rows[:, :-1], -rows[:, -1]


def test_random_hypotheses_give_their_exact_matrices():
    for seed in range(400):
        text, *expected = random_hypothesis(seed, AWKWARD)
        for found, exact in zip(read_constraints(text, AWKWARD), expected, strict=True):
            assert_close(found, exact, 1e-12, 1e-12)


def test_random_hypotheses_are_read_as_patsy_reads_them():
    patsy, compared = pytest.importorskip("patsy"), 0
    for seed in range(200):
        text = random_hypothesis(seed, PLAIN)[0]
        try:
            theirs = patsy.DesignInfo(PLAIN).linear_constraint(text)
        except patsy.PatsyError:  # a constraint with no coefficient in it
            continue
        ours = np.column_stack(read_constraints(text, PLAIN))
        theirs = np.column_stack([theirs.coefs, theirs.constants])
        # A chain's links may be paired otherwise, so it is their span that must agree.
        ranks = [np.linalg.matrix_rank(m, 1e-9) for m in (ours, theirs, np.vstack([ours, theirs]))]
        assert len(ours) == len(theirs) and len(set(ranks)) == 1, text
        compared += 1
    assert compared > 30


def test_a_sum_of_very_many_coefficients():
    names = [f"g[T.{level}]" for level in range(1200)]
    matrix, values = read_constraints(" + ".join(names) + " = 1", names)
    assert_close(matrix, np.ones((1, 1200)))
    assert_close(values, [1])


def test_a_name_that_is_also_arithmetic_needs_backticks():
    names = ["a", "b", "a-b", "1", "pre-test"]
    for text in ("a - b = 0", "a = 1"):
        with pytest.raises(sr.InputError, match="both a coefficient and arithmetic"):
            read_constraints(text, names)
    found = read_constraints("`a-b` = 1.0, `a` - `b` = `1`, pre-test = 1e-1", names)
    assert_close(found[0], [[0, 0, 1, 0, 0], [1, -1, 0, -1, 0], [0, 0, 0, 0, 1]])
    assert_close(found[1], [1, 0, 0.1])


@pytest.mark.parametrize(
    ("hypothesis", "message"),
    [
        ("q = 0", "'q'.*coefficients are"),
        ("x > 0", "'>'"),
        ("x = ", "missing"),
        ("2 x = 1", "missing"),
        ("x / z = 1", "not linear"),
        ("x^2 = 1", "not linear"),
        ("exp(x) = 1", "not linear"),
        ("x = (z = 0)", "not linear"),
        ("x = 1 / 0", "not finite"),
        ("x - x = 0", "cancel"),
        ("x = z = x", "repeat"),
        ("-" * 20_000 + "x", "too long"),
        ("-" * 1_500 + "x", "too long"),
    ],
    ids=range(13),
)
def test_a_refusal_gives_the_cause(hypothesis, message):
    with pytest.raises(sr.InputError, match=message):
        sr.fit("y ~ x + z", DATA).test(hypothesis)


def test_overlapping_smooths_are_tested_on_woods_df():
    fit = sr.fit("body_mass_g ~ species * rbf(flipper_length_mm)", sr.datasets.load("penguins"))
    X, l2 = fit.design_matrix().to_numpy(), fit.estimate.penalty.l2
    X = X[:, fit.estimate.kept] - fit.estimate.shift[fit.estimate.kept]
    F = np.linalg.solve(X.T @ X + np.diag(l2[fit.estimate.kept]), X.T @ X)
    shares = np.diag(2 * F - F @ F)
    for group in fit.smooths:
        df = shares[fit.design.columns_of(group.terms)[fit.estimate.kept]].sum()
        assert fit.smooth_tests[group.name].df_num == round(df) < 5
