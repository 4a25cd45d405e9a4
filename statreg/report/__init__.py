"""Records of ready-made strings, rendered as text, HTML, LaTeX and Markdown."""

from .numbers import format_number, format_p
from .table import Report, Table, facts

__all__ = ["Report", "Table", "facts", "format_number", "format_p"]
