"""What the marginal likelihood (the evidence; REML) decides: prior variances and bandwidths."""
