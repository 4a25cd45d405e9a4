"""A saved file with one field changed is refused by `load`, or gives a fit that works."""

import io
import json
import os
import random
import warnings
import zipfile
from contextlib import suppress
from copy import deepcopy
from functools import reduce
from operator import getitem

import numpy as np
import pytest
from saved import make

import statreg as sr
from statreg.storage import archive, records
from statreg.storage.archive import upgraded
from statreg.storage.schema import NUMBER, Record
from statreg.storage.values import Reader, Writer

# With this set, each field gets every edit and not just one, which takes minutes.
EVERY_EDIT = bool(os.environ.get("STATREG_EVERY_EDIT"))
MORE_CASES = {
    "headline": ("mass ~ poly(bill, 3) + rbf(bill)", {}),
    "curves": ("mass ~ rbf(bill):sex", {}),
    "surface": ("mass ~ rbf(bill, depth)", {}),
    "cycle": ("mass ~ rbf(bill, period=9)", {}),
    "overdispersed": ("mass ~ rbf(bill)", {"family": "poisson"}),
    "states": ("mass ~ cut(bill, 3) + as.numeric(band) + standardize(depth)", {}),
    "unseen": ("mass ~ bill + island", {"cov": sr.Cluster("island")}),
}
# The state of the user's own classes has no declared type.
CASES = [case for case in (*make.CASES, *MORE_CASES, *make.MODELS) if case != "own"]
REMOVED = object()


def fields(value, path=()):
    """The path and value of every field, but for the middle of a long list."""
    if path:
        yield path, value
    if isinstance(value, dict):
        for key, item in value.items():
            yield from fields(item, (*path, key))
    elif isinstance(value, list):
        for at in range(len(value)) if len(value) < 8 else (0, len(value) - 1):
            yield from fields(value[at], (*path, at))


def edits(value):
    found = [REMOVED, None, "text", True, -1, 0, 2.5, 999, [], [1], {}, {"float": ["nan"]}]
    if isinstance(value, list) and value:
        found += [value[:-1], [*value, value[-1]]]
    if isinstance(value, str) and value.endswith(".npy"):
        found += [f"{change}-{value}" for change in ("short", "deep", "whole")]
    return [edit for edit in found if edit != value]


def unpacked(path):
    with zipfile.ZipFile(path) as file:
        members = {name: file.read(name) for name in file.namelist()}
    return members, json.loads(members["statreg.json"])


def write_edited(path, members, document, place, edit):
    document = deepcopy(document)
    parent = reduce(getitem, place[:-1], document)
    if edit is REMOVED:
        del parent[place[-1]]
    else:
        parent[place[-1]] = edit
    members = members | {"statreg.json": json.dumps(document)}
    if isinstance(edit, str) and edit.endswith(".npy"):
        change, name = edit.split("-")
        array, stream = np.load(io.BytesIO(members[name])), io.BytesIO()
        changed = {"short": array[:-1], "deep": array[None], "whole": array.astype(int)}
        np.save(stream, changed[change])
        members[edit] = stream.getvalue()
    with zipfile.ZipFile(path, "w") as file:
        for name, content in members.items():
            file.writestr(name, content)


def use(fit, new, path):
    """All that a loaded fit offers. Each may refuse in statreg's own words."""
    names = "prior path params bse tvalues pvalues notes warnings cov_type formula"
    for name in (*names.split(), *make.SCALARS.split()):
        getattr(fit, name)
    calls = [
        lambda: (repr(fit), repr(fit.family), repr(fit.prior), fit.summary().as_text()),
        lambda: (fit.tidy(), fit.conf_int(), fit.cov_params(), fit.orthogonality()),
        lambda: fit.predict(new),
        lambda: fit.predict_interval(new),
        lambda: fit.predict_interval(new, kind="mean"),
        lambda: fit.test(np.eye(1, len(fit.params))),
        lambda: sr.anova(fit),
        lambda: str(sr.table([fit])),
        lambda: fit.save(path),
    ]
    for call in calls:
        with suppress(sr.InputError):
            call()


@pytest.fixture(scope="module")
def tried():
    """The fields edited so far. Most fields are in every file, and need not be tried in each."""
    return set()


@pytest.mark.parametrize("case", CASES)
def test_an_edited_file_is_refused_or_works(case, tmp_path, tried):
    warnings.simplefilter("ignore")  # a wrong number of the right type may overflow
    path, new, rng = tmp_path / "fit", make.new_rows(), random.Random(case)
    if case in MORE_CASES:
        formula, settings = MORE_CASES[case]
        sr.fit(formula, make.penguins(), **settings).save(path)
    else:
        make.fitted(case)[0].save(path)
    use(sr.load(path), new, tmp_path / "again")
    (members, document), failures = unpacked(path), []
    for place, value in fields(document):
        sort = place, type(value), place[0] == "family" and document["family"]["kind"]
        if sort in tried:
            continue
        tried.add(sort)
        for edit in edits(value) if EVERY_EDIT else rng.sample(edits(value), 1):
            write_edited(path, members, document, place, edit)
            try:
                fit = sr.load(path)
            except sr.InputError:
                continue
            try:
                use(fit, new, tmp_path / "again")
            except Exception as error:
                shown = "removed" if edit is REMOVED else edit
                failures.append(f"{place} = {shown!r:.40}: {error!r:.100}")
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize(
    ("formula", "family", "place", "edit"),
    [
        ("mass ~ bill", "huber", ("family", "state", "inside"), REMOVED),
        ("mass ~ bill", "gaussian", ("family", "state", "sigma"), None),
        ("mass ~ bill", "gaussian", ("ranges", "dict", 0), REMOVED),
        (
            "mass ~ as.numeric(band)",
            "gaussian",
            ("design", "states", "as_numeric(band)", "dict", 0, 1),
            0,
        ),
    ],
)
def test_keys_that_are_valid_alone_must_also_agree(formula, family, place, edit, tmp_path):
    path = tmp_path / "fit"
    sr.fit(formula, make.penguins(), family=family).save(path)
    write_edited(path, *unpacked(path), place, edit)
    with pytest.raises(sr.InputError, match="damaged"):
        sr.load(path)


def test_a_refusal_names_the_key_and_what_it_should_hold():
    reader = Reader({"0.npy": np.zeros(2)}, {})
    reader.sizes["p"] = 3
    with pytest.raises(ValueError, match=r"penalty.l1 is not an array of floats of shape \(p\)"):
        records.PENALTY.read({"l1": {"array": ["0.npy"]}}, reader)
    with pytest.raises(ValueError, match="penalty.l1 is missing"):
        records.PENALTY.read({}, reader)


def test_a_key_outlives_the_name_of_its_attribute():
    record = Record("number", old=NUMBER.held_in("real"))
    assert record.write(2.5, Writer()) == {"old": 2.5}
    assert record.read({"old": 2.5}, Reader({}, {})) == {"real": 2.5}


def test_format_1_is_upgraded_to_the_keys_that_are_written_now(tmp_path):
    def read(path):
        with open(path, "rb") as file:
            return archive.read(file)[0]

    make.fitted("gaussian")[0].save(tmp_path / "fit")
    old, new = upgraded(read(make.HERE / "gaussian.statreg")), read(tmp_path / "fit")
    del new["extents"], new["variance_test"]  # optional, and only the rows could give them
    assert (old.keys(), old["design"].keys()) == (new.keys(), new["design"].keys())
    assert (old["format"], old["design"]["grammar"]) == (archive.FORMAT, 1)
    assert upgraded(new) == new
