"""From a solution to its uncertainty: covariances, tests, intervals and residual checks."""
