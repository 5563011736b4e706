"""θ in the partially linear model Y = θᵀZ + g(X, R) + ε, from any learner's residuals (§7.2).

Z holds the K concept coordinates, R the rest of the activations, and X the covariates. Ỹ and Z̃ are
the residuals of Y and Z on (X, R). An array of residuals has Ỹ in column 0, and Z̃ after it.
"""
