"""The validated rows of a Stage 2 analysis: outcome, covariates, weights, clusters and folds."""
