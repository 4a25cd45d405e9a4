"""The algebra of grouped terms: columns Z for each level, whose coefficients b have a prior.

A random term's prior is Gaussian, with a covariance Σ, and an absorbed factor's is flat: Σ⁻¹ = 0.
Either way, all that is needed of Z is H = ZᵀWZ + Σ⁻¹, which `schur` takes apart a term at a time.

                      shared            Gaussian prior             flat prior
    H, to solve with  `LevelSystem`     `multilevel.Multilevel`    `dummies.Dummies`
    H⁻¹, to keep      `LevelInverse`
    the fitted b      `LevelEffects`    `RandomEffects`            `AbsorbedEffects`

The systems differ because a Gaussian prior's Σ is learnt from log |H|, which takes an exact
factorisation (`sparsity`, `stage`). A flat prior needs no determinant, and leaves H singular, so
its large factors are solved by iterating (`absorption`, `tiers`, `iterative`, `connected`).
"""
