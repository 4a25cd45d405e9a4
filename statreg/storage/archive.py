"""The container: a zip of one JSON document and its `.npy` arrays, and the format's versions."""

from __future__ import annotations

import json
import os
import shutil
import zipfile
from io import BytesIO
from math import prod
from pathlib import Path
from secrets import token_hex
from typing import Any, BinaryIO

import numpy as np

from statreg import limits
from statreg.errors import InputError
from statreg.linalg import Array
from statreg.version import __version__

FORMAT = 2
_DOCUMENT = "statreg.json"
# Nothing is written compressed, but a file that was zipped again may unpack to this many times
# its size.
_MOST_EXPANSION = 20
# zipfile must be told beforehand of a member that may pass 2 GB.
_ZIP64_BYTES = 2**30


def write(path: str | os.PathLike[str], document: dict[str, Any], arrays: dict[str, Array]) -> None:
    """Write beside `path` and then rename, so that no reader ever sees half a file."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise InputError(f"cannot save to {os.fspath(path)!r}, which is not a file. Name a file.")
    temporary = target.with_name(f".statreg-{token_hex(8)}.tmp")
    try:
        with open(temporary, "xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            _pack(file, document, arrays)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except OSError as error:
        if error.filename is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        if temporary.exists():
            temporary.unlink()


def _pack(file: BinaryIO, document: dict[str, Any], arrays: dict[str, Array]) -> None:
    header = {"format": FORMAT, "written_by": __version__}
    # A bare ZipInfo has a fixed date, so the same fit always gives the same bytes.
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), json.dumps(header | document, allow_nan=False))
        for name, array in arrays.items():
            large = array.nbytes > _ZIP64_BYTES
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=large) as member:
                np.lib.format.write_array(member, array, (1, 0), allow_pickle=False)


def read(file: BinaryIO) -> tuple[dict[str, Any], dict[str, Array]]:
    """The document and the arrays by name. The zip's checksums find any damage to them."""
    foreign = InputError("it is not a saved fit. sr.load opens the files that fit.save writes.")
    start = file.read(4)
    if not start:
        raise EOFError("it is empty")
    if not b"PK\x03\x04".startswith(start):
        raise foreign
    room = _MOST_EXPANSION * file.seek(0, os.SEEK_END)
    with zipfile.ZipFile(file) as archive:
        if _DOCUMENT not in archive.namelist():
            raise foreign
        document = json.loads(_contents(archive, _DOCUMENT, room))
        _check_format(document)
        if sum(member.file_size for member in archive.infolist()) > room:
            raise ValueError("its members are far larger than the file")
        names = (name for name in archive.namelist() if name != _DOCUMENT)
        return document, {name: _array(_contents(archive, name, room)) for name in names}


def _check_format(document: dict[str, Any]) -> None:
    found = document["format"]
    if type(found) is not int or found < 1:
        raise ValueError(f"its format is {found!r}")
    if found > FORMAT:
        raise InputError(
            f"it has format {found}, from a newer statreg ({document.get('written_by')}), and "
            f"statreg {__version__} reads up to format {FORMAT}. Upgrade statreg."
        )


def upgraded(document: dict[str, Any]) -> dict[str, Any]:
    """A document in the present format, so that the readers need know no other."""
    if document["format"] > 1:
        return document
    # The keys that format 2 added, with the values that keep the fit's numbers as they were.
    design = {"grammar": 1, "states": {}, "types": {}, "mixings": [], "penalised": []}
    fit: dict[str, Any] = {"unseen": None, "likelihood_ratio": False, "smooth_tests": {}}
    return fit | document | {"format": 2, "design": design | document["design"]}


def _contents(archive: zipfile.ZipFile, name: str, room: int) -> bytes:
    member = archive.getinfo(name)
    if member.file_size > room:
        raise ValueError(f"{name} is far larger than the file")
    # Only for these two methods does zipfile stop unpacking at the size that is asked for.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} has an unknown compression")
    with archive.open(member) as stream:
        return stream.read(member.file_size + 1)


def _array(contents: bytes) -> Array:
    # NumPy allocates what the header asks for, so that is first held against what is there.
    stream = BytesIO(contents)
    np.lib.format.read_magic(stream)
    shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    if dtype.kind not in "biufMm":
        raise ValueError(f"an array holds {dtype}, not numbers")
    whole = prod(shape) * dtype.itemsize == len(contents) - stream.tell()
    if not whole or prod(filter(None, shape)) > max(len(contents), limits.COLUMNS):
        raise ValueError(f"an array does not have its shape, {shape}")
    stream.seek(0)
    return np.lib.format.read_array(stream, allow_pickle=False)
