"""Brings a document of an earlier format up to date, so that the readers know only the present."""

from __future__ import annotations

from typing import Any


def upgraded(document: dict[str, Any]) -> dict[str, Any]:
    return _from_format_1(document) if document["format"] == 1 else document


def _from_format_1(document: dict[str, Any]) -> dict[str, Any]:
    """Add the keys of format 2, with the values that keep the fit's numbers as they were."""
    design = {"grammar": 1, "states": {}, "types": {}, "mixings": [], "penalised": []}
    fit: dict[str, Any] = {"unseen": None, "likelihood_ratio": False, "smooth_tests": {}}
    return fit | document | {"format": 2, "design": design | document["design"]}
