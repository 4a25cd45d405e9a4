"""Peak memory: `python tests/benchmarks/memory.py`."""

import sys
import time
import tracemalloc

import numpy as np
import pandas as pd

import statreg as sr


def tall(rng):
    df = pd.DataFrame(rng.normal(size=(1_000_000, 21)), copy=True).add_prefix("x")
    sr.fit("x0 ~ .", df[:100])
    tracemalloc.start()
    assert sr.fit("x0 ~ .", df).bse.notna().all()
    extra, size = tracemalloc.get_traced_memory()[1], df.memory_usage().sum()
    tracemalloc.stop()
    print(f"1M × 20: {extra / 1e6:.1f} MB extra, {extra / size:.1%} of the data")


def corpus(rng, count=100_000, vocabulary=50_000, length=40):
    """Words with Zipf's frequencies, a few thousand of which matter."""
    chances = 1 / (np.arange(vocabulary) + 10)
    words = rng.choice(vocabulary, (count, length), p=chances / chances.sum())
    names = np.array([f"w{k}" for k in range(vocabulary)], object)
    effects = rng.normal(size=vocabulary) * (rng.random(vocabulary) < 0.05)
    df = pd.DataFrame({"text": [" ".join(row) for row in names[words]]})
    df["y"] = effects[words].sum(axis=1) + rng.normal(size=count)
    return df


def documents(rng):
    import resource  # not on Windows, where `corpus` is still of use

    df = corpus(rng)
    for prior in ("ridge", "lasso"):
        start = time.perf_counter()
        fit = sr.fit("y ~ words(text)", df, prior=prior)
        assert fit.summary().as_text()
        unit = 1 if sys.platform == "darwin" else 1024
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
        print(
            f"{len(df):,} documents, {len(fit.params) - 1:,} words, {prior}: "
            f"{time.perf_counter() - start:.0f} s, peak of the process {peak / 1e9:.2f} GB"
        )


if __name__ == "__main__":
    documents(np.random.default_rng())
    tall(np.random.default_rng())
