"""The sizes past which input is refused, before memory is allocated for it."""

TERMS = 50_000
COLUMNS = 1_000_000
# Columns whose cross-products are factorised as a dense matrix: all but the largest factor's.
DENSE_COLUMNS = 10_000
# Cells of any one dense array: 2 GB.
CELLS = 250_000_000
# A penalised fit with more rows and more columns than this is solved without factorising.
FACTORISED = 5_000
# Absorbed levels, besides the largest factor's, for leverages and the errors of the effects.
INVERTED_LEVELS = 2_000
# Rows that frequency weights stand for, in a job that needs each of them.
REPEATED_ROWS = 20_000_000
# Columns of an MM fit, which solves a least-squares problem for each of 500 subsets of rows.
MM_COLUMNS = 300
# Columns in which robust distances are measured.
DISTANCE_COLUMNS = 100
POLY_DEGREE = 100
BASIS_COLUMNS = 5_000
# Smooths, counting each group of a crossed one.
CURVES = 300
FORMULA_LENGTH = 1_000_000
