"""Fit Parquet files larger than memory on two workers of 1 GB, and end one of them mid-fit.

    python tests/benchmarks/large.py 100_000_000

The data, ten float64 columns of about 0.9 GB for each 10M rows, go to a temporary folder (set
TMPDIR to choose the disk). The exit status is 1 if a target is missed.
"""

import argparse
import logging
import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from uuid import uuid4

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster, get_task_stream

import statreg as sr

NAMES = [f"x{k}" for k in range(1, 10)]
SLOPES = np.linspace(1, 2, len(NAMES))
FORMULA = "y ~ " + " + ".join(NAMES)
FILE_ROWS = 500_000
MOST_READS_A_PASS = 2.0
# The time for a row of all the files, over that of a quarter of them.
MOST_GROWTH = 1.25


def write_file(path, seed, rows):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, len(NAMES)))
    data = pd.DataFrame(X, columns=NAMES).assign(y=3 + X @ SLOPES + rng.normal(size=rows))
    # A dictionary of distinct floats would only slow the read that the fit is held against.
    data.to_parquet(path, index=False, use_dictionary=False)
    return path


def write_files(client, folder, rows):
    sizes = [min(FILE_ROWS, rows - start) for start in range(0, rows, FILE_ROWS)]
    paths = [str(folder / f"part-{place:05}.parquet") for place in range(len(sizes))]
    return client.gather(client.map(write_file, paths, range(len(sizes)), sizes))


def read(frame):
    """Load every column of every partition, and keep nothing."""
    # A new argument each time, or the scheduler hands back the results that it still holds.
    return frame.map_partitions(lambda part, _: len(part), uuid4().hex, meta=(None, int)).compute()


def fit(frame):
    return sr.fit(FORMULA, frame)


def best_time(function, frame, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function(frame)
        times.append(time.perf_counter() - start)
    return min(times)


def count_passes(frame):
    with get_task_stream() as stream:
        fit(frame)
    tasks = [task for task in stream.data if "statreg" in str(task["key"])]
    return round(len(tasks) / frame.npartitions)


def end_this_worker_once(marker, victim, part, partition_info=None):
    """Exit without a goodbye, as on a power cut, on first reaching the partition `victim`."""
    if partition_info["number"] == victim and not marker.exists():
        marker.touch()
        os._exit(1)
    return part


def fit_with_a_death(frame, marker):
    fatal = partial(end_this_worker_once, marker, frame.npartitions // 2)
    result = fit(frame.map_partitions(fatal, meta=frame.head(0)))
    assert marker.exists(), "no worker was ended"
    return result


def peak_bytes():
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (sys.platform == "darwin" or 1024)


def measure(client, folder, rows, repeats):
    """Print the figures, and return whether every target was met."""
    paths = write_files(client, folder, rows)
    first = fit(dd.read_parquet(paths))
    print(f"{'rows':>13} {'passes':>6} {'read s':>8} {'fit s':>8} {'reads a pass':>12} ns a row")
    ratios, row_times = [], []
    for share in (4, 2, 1):
        some = paths[: max(len(paths) // share, 1)]
        frame, count = dd.read_parquet(some), min(rows, len(some) * FILE_ROWS)
        reading, fitting = (best_time(job, frame, repeats) for job in (read, fit))
        passes = count_passes(frame)
        ratios.append(fitting / reading / passes)
        row_times.append(fitting / count * 1e9)
        print(
            f"{count:13,} {passes:6} {reading:8.2f} {fitting:8.2f} {ratios[-1]:12.2f} "
            f"{row_times[-1]:8.0f}"
        )
    print(f"largest worker: {max(client.run(peak_bytes).values()) / 1e6:,.0f} MB at its peak")
    errors = np.abs((first.params - [3, *SLOPES]) / first.bse).max()
    print(f"farthest coefficient from the truth: {errors:.1f} standard errors")
    again = fit_with_a_death(frame, folder / "ended")
    change = max(np.abs(again.params / first.params - 1).max(), abs(again.ssr / first.ssr - 1))
    print(f"with a worker ended mid-fit: relative change {change:.1e}")
    fast = ratios[-1] <= MOST_READS_A_PASS and row_times[-1] <= MOST_GROWTH * row_times[0]
    return fast and errors < 5 and change < 1e-12


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", type=int, nargs="?", default=100_000_000)
    parser.add_argument("--repeats", type=int, default=3, help="each time is the best of these")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        dask.config.set({"temporary-directory": folder}),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            memory_limit="1GB",
            host="127.0.0.1",
            dashboard_address=None,
            silence_logs=logging.ERROR,
        ) as cluster,
        Client(cluster) as client,
    ):
        met = measure(client, Path(folder), options.rows, options.repeats)
    print("every target is met" if met else "a target is MISSED")
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
