"""Functions of a fit: its terms, rows, effects and tables."""
