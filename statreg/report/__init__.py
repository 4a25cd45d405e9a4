"""Records of ready-made strings, rendered as text, HTML, LaTeX and Markdown."""

from statreg.report.numbers import format_number, format_p
from statreg.report.report import Report
from statreg.report.table import Table, facts

__all__ = ["Report", "Table", "facts", "format_number", "format_p"]
