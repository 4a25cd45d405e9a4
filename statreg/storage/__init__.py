"""Fits in files that hold no code and no training rows, and that every later release opens."""

from __future__ import annotations

from os import PathLike, fspath

from statreg.errors import InputError, StatregError
from statreg.fitted import FittedModel
from statreg.formula.caller import Functions, by_name
from statreg.storage import archive
from statreg.storage.fits import read_fit, write_fit
from statreg.storage.values import Reader, Writer

__all__ = ["read_file", "save"]


def save(fit: FittedModel, path: str | PathLike[str]) -> None:
    """Write a fit to one file. If that fails, whatever was at `path` is left as it was."""
    writer = Writer()
    try:
        document = write_fit(fit, writer)
        # Better refused now, while the data are at hand, than when the file is needed.
        read_fit(document, Reader(writer.arrays, writer.own))
    except (InputError, ValueError) as error:
        raise InputError(f"cannot save this fit: {error}") from None
    archive.write(path, document, writer.arrays)


def read_file(path: str | PathLike[str], functions: Functions) -> FittedModel:
    """The fit in a file that `save` wrote. No code from the file is run."""
    own = by_name(functions)
    with open(fspath(path), "rb") as file:
        try:
            document, arrays = archive.read(file)
            return read_fit(archive.upgraded(document), Reader(arrays, own))
        except StatregError as error:
            raise InputError(f"cannot load {file.name!r}: {error}") from None
        except MemoryError:
            raise
        except Exception as error:
            # Damage can surface as any error of zipfile, json, NumPy or the checks here.
            raise InputError(
                f"cannot load {file.name!r}: the file is damaged or cut off "
                f"({type(error).__name__}: {str(error)[:200]}). Copy it or save it again."
            ) from error
