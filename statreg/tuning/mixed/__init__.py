"""A mixed model at given penalties: its variances, by REML or Laplace's approximation."""
