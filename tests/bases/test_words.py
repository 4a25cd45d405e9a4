"""Text as a bag of words."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, least_squares, may_warn, shared_csv

import statreg as sr
from statreg.bases import words

FILLER = [f"filler{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"]


@pytest.fixture
def notes():
    text = ["Good, GOOD film!", "not good", "bad film", "Not good: bad plot.", "a good film", "bad"]
    return pd.DataFrame({"text": text, "y": [3.0, -1.0, -2.0, -3.0, 2.0, -2.5]})


@pytest.fixture
def reviews():
    rng = np.random.default_rng(0)
    vocabulary = np.array(["superb", "dreadful", *FILLER])
    holds = rng.uniform(size=(300, len(vocabulary))) < 0.25
    x = rng.normal(size=300)
    y = 1 + 2.0 * holds[:, 0] - 3.0 * holds[:, 1] + 0.5 * x + rng.normal(0, 0.3, 300)
    text = [" ".join(["the", *vocabulary[row]]) for row in holds]
    return pd.DataFrame({"text": text, "x": x, "y": y})


def word_columns(data, options=""):
    design = sr.fit(f"y ~ words(text{options})", data, prior=sr.Ridge(1.0)).design_matrix()
    return {name[name.index("[") + 1 : -1]: list(design[name]) for name in design.columns[1:]}


def test_a_column_for_each_word_seen_in_two_documents(notes):
    assert word_columns(notes) == {
        "bad": [0, 0, 1, 1, 0, 1],
        "film": [1, 0, 1, 0, 1, 0],
        "good": [1, 1, 0, 1, 1, 0],
        "not": [0, 1, 0, 1, 0, 0],
    }


def test_counts(notes):
    assert word_columns(notes, ", counts=True")["good"] == [2, 1, 0, 1, 1, 0]


def test_ngrams_add_to_the_single_words(notes):
    columns = word_columns(notes, ", ngrams=2")
    assert set(columns) == {"bad", "film", "good", "not", "not good", "good film"}
    assert columns["not good"] == [0, 1, 0, 1, 0, 0]


def test_least_document_frequency(notes):
    assert "plot" in word_columns(notes, ", min_df=1")
    assert set(word_columns(notes, ", min_df=4")) == {"good"}


def test_the_vocabulary_cap_keeps_the_commonest_words(notes):
    assert set(word_columns(notes, ", max_words=3")) == {"bad", "film", "good"}


@pytest.mark.parametrize("setting", ["ngrams=0", "min_df=-1", "max_words=0"])
def test_bad_settings_are_named(notes, setting):
    with pytest.raises(sr.InputError, match=setting.split("=")[0]):
        sr.fit(f"y ~ words(text, {setting})", notes)


@pytest.mark.parametrize(
    ("word", "variant"),
    [
        ("café", "CAFÉ"),
        ("café", "cafe\N{COMBINING ACUTE ACCENT}"),
        ("жизнь", "ЖИЗНЬ"),
        ("हिन्दी", "हिन्दी"),
    ],
)
def test_words_of_any_script(word, variant):
    data = pd.DataFrame({"text": [f"«{word}»", "one", f"{variant}…", "two"], "y": [1, 0, 2, 0.5]})
    assert word_columns(data) == {word: [1, 0, 1, 0]}


def test_predict_ignores_unseen_words(reviews):
    fit = sr.fit("y ~ words(text)", reviews)
    new = pd.DataFrame({"text": ["Superb!", "superb zeppelin", "zeppelin", None]})
    base, superb = fit.params[["Intercept", "words(text)[superb]"]]
    assert_close(fit.predict(new), [base + superb, base + superb, base, np.nan])


def test_a_missing_document_is_dropped(reviews):
    reviews.loc[3, "text"] = None
    assert sr.fit("y ~ words(text)", reviews).nobs == 299


def test_words_are_regularised_by_default_and_other_terms_are_not(reviews):
    fit = sr.fit("y ~ x + words(text)", reviews)
    estimates = fit.params[["x", "words(text)[superb]", "words(text)[dreadful]"]]
    assert_close(estimates, [0.5, 2, -3], atol=0.15)
    assert abs(reviews.x @ fit.resid) < 1e-6

    # One strength for all, however rare the word: X'r = lam * beta.
    X = fit.design_matrix().filter(like="words").astype(float)
    products, params = X.T @ fit.resid, fit.params[X.columns]
    lam = products @ params / (params @ params)
    assert lam > 1e-3
    assert_close(products, lam * params, atol=1e-5)


@may_warn
def test_a_flat_prior_gives_least_squares(reviews):
    words = ["superb", "dreadful", *FILLER]
    expected = least_squares(reviews.y, *(reviews.text.str.contains(word) for word in words))
    fit = sr.fit("y ~ words(text)", reviews, prior="flat")
    assert_close(fit.params[[f"words(text)[{word}]" for word in words]], expected[1:])


def test_the_lasso_keeps_the_words_that_matter(reviews):
    fit = sr.fit("y ~ x + words(text)", reviews, prior={"words(text)": sr.Lasso(20.0)})
    kept = set(fit.params.index[fit.params != 0])
    assert kept == {"Intercept", "x", "words(text)[superb]", "words(text)[dreadful]"}


def test_words_under_a_binomial_family(reviews):
    fit = sr.fit("I(y > 0) ~ words(text)", reviews, family="binomial")
    slopes = fit.params.drop("Intercept")
    assert (slopes.idxmax(), slopes.idxmin()) == ("words(text)[superb]", "words(text)[dreadful]")


def test_the_summary_shows_the_strongest_words_of_each_sign(reviews):
    text = str(sr.fit("y ~ words(text)", reviews).summary())
    assert "superb" in text
    assert "dreadful" in text
    assert not all(word in text for word in FILLER)


@pytest.mark.parametrize("prior", ["ridge", "lasso"])
def test_sentiment_of_held_out_tweets(prior):
    data = shared_csv("vader_tweets")
    train, test = data[data.id % 5 != 0], data[data.id % 5 == 0]
    predicted = sr.fit("rating ~ words(text)", train, prior=prior).predict(test)
    error = np.mean((test.rating.to_numpy() - predicted.to_numpy()) ** 2)
    assert 1 - error / test.rating.var(ddof=0) >= 0.59


def test_texts_can_be_joined_in_the_formula_and_token_lists_are_refused():
    df = pd.DataFrame({"a": ["red fox", "red", "fox"], "b": ["dog", "dog", "red"], "y": [1, 2, 4]})
    fit = sr.fit("y ~ words(a + ' ' + b)", df, prior=sr.Ridge(1.0))
    assert fit.design_matrix().iloc[:, 1:].to_numpy().tolist() == [[1, 1, 1], [1, 0, 1], [0, 1, 1]]
    with pytest.raises(sr.InputError, match="lists"):
        sr.fit("y ~ words(a)", df.assign(a=df.a.str.split()))


def test_ascii_text_is_split_as_other_text_is():
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice([*"aAb_1'' .-\n\x1c"], 12)) for _ in range(60)]
    data = pd.DataFrame({"text": texts, "y": rng.normal(size=60)})
    options = ", counts=True, ngrams=2, min_df=1"
    assert word_columns(data, options) == word_columns(data.assign(text=data.text + "§"), options)


def test_each_document_is_split_once(reviews, monkeypatch):
    texts, split = [], words._words
    monkeypatch.setattr(words, "_words", lambda text: texts.append(text) or split(text))
    fit = sr.fit("y ~ words(text)", reviews, prior=sr.Ridge(1.0))
    assert sorted(texts) == sorted(set(reviews.text))
    assert_close(fit.predict(reviews), fit.fittedvalues)
