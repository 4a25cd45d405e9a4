"""The algebra of random and absorbed terms, which have columns for each level."""
