"""The linear model: Gaussian outcomes that are linear in φ, and backward induction."""
