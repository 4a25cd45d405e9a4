"""Records of ready-made strings, rendered as text, HTML, LaTeX and Markdown."""

from .numbers import format_number, format_p
from .report import Report
from .table import Table, facts

__all__ = ["Report", "Table", "facts", "format_number", "format_p"]
