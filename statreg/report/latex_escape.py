from statreg.report.latex import escape

__all__ = ["escape"]
