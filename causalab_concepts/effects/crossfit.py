"""Cross-fitting with any nuisance learner, and the overlap gate."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from causalab_concepts.core.progress import create_progress_bar
from causalab_concepts.effects.design.design import Design
from causalab_concepts.effects.design.folds import draw_folds
from causalab_concepts.effects.nuisance.auto import AutoLearner
from causalab_concepts.effects.nuisance.interface import Controls, Halves, Residuals
from causalab_concepts.effects.nuisance.ridge import Ridge
from causalab_concepts.effects.options import Options
from causalab_concepts.effects.partially_linear.half_samples import HalfSampleFits
from causalab_concepts.effects.partially_linear.score import ResidualRegression
from causalab_concepts.errors import OverlapError

WEAK_OVERLAP = 0.1  # below this, a result carries a note


@dataclass(frozen=True)
class CrossFit:
    """The cross-fitted residuals of an outcome and K treatments.

    Attributes:
        z: (n, K) treatments.
        folds: (repeats, n) fold indices.
        residuals: (repeats, n, 1 + K) Ỹ, then Z̃.
        out_of_fold_residuals: (n, 1 + K) Y and Z minus their out-of-fold predictions.
        overlap: The fraction of Z's variance that remains in `out_of_fold_residuals`, in the
            direction where that fraction is smallest.
        penalty: The ridge penalty, if the learner has one.
        halves: Refits on half-samples of the pairs, or None if the subspace is treated as known.
        inflation: The ratio of θ's variance to the first-order formula.
    """

    z: np.ndarray
    folds: np.ndarray
    residuals: np.ndarray
    out_of_fold_residuals: np.ndarray
    overlap: float
    penalty: float | None
    halves: HalfSampleFits | None
    inflation: float

    def fit_regression(self, design: Design) -> ResidualRegression:
        """Return the regression of Ỹ on Z̃."""
        return ResidualRegression.fit(self.residuals, design, self.halves, self.inflation)


def limit_threads(options: Options) -> AbstractContextManager[object]:
    """Return a context in which numerical libraries use at most `options.jobs` threads."""
    if options.jobs is not None and options.jobs > 0:
        return threadpool_limits(options.jobs)
    return nullcontext()


def cross_fit(
    design: Design,
    treatments: np.ndarray,
    controls: Controls,
    options: Options,
    halves: Halves | None = None,
) -> CrossFit:
    """Return the outcome and the (n, K) `treatments`, residualised on the controls.

    Raises:
        OverlapError: If too little of the treatments' variance remains.
    """
    whitening_matrix = _compute_whitening_matrix(treatments, controls, design)
    learner = options.build_learner()
    learner.check(design)
    folds = draw_folds(design, options.folds, options.repeats, options.seed)
    if options.pair_uncertainty == "none":
        halves = None
    splits = _iterate_with_progress(folds, options.progress)
    fit_learner = partial(learner.residuals, design, treatments, controls, splits)
    fit_ridge_on_last_split = partial(Ridge().residuals, design, treatments, controls, folds[-1:])

    with limit_threads(options):
        if isinstance(
            learner, AutoLearner
        ):  # it predicts no treatment, so ridge measures the overlap
            out_of_fold = fit_ridge_on_last_split(None if controls.fixed else halves)
            overlap = _check_overlap(out_of_fold, whitening_matrix, design, options.min_overlap)
            residuals = fit_learner(halves)
            half_sample_fits = residuals.halves or out_of_fold.halves
        else:
            ridge_fits_halves = options.pair_uncertainty == "ridge" and not isinstance(
                learner, Ridge
            )
            residuals = fit_learner(None if ridge_fits_halves else halves)
            out_of_fold = residuals
            overlap = _check_overlap(out_of_fold, whitening_matrix, design, options.min_overlap)
            half_sample_fits = residuals.halves
            if halves and ridge_fits_halves:
                half_sample_fits = fit_ridge_on_last_split(halves).halves
    return CrossFit(
        z=treatments,
        folds=folds,
        residuals=residuals.values,
        out_of_fold_residuals=out_of_fold.values.mean(axis=0),
        overlap=overlap,
        penalty=residuals.penalty,
        halves=half_sample_fits,
        inflation=residuals.inflation,
    )


def _compute_whitening_matrix(z: np.ndarray, controls: Controls, design: Design) -> np.ndarray:
    """Return the (K, K) matrix that maps centred `z` to columns whose Gram matrix is the identity.

    Raises:
        OverlapError: If `z` is collinear, or varies by no more than the rounding of its source.
    """
    source = controls.states if controls.basis.size else z
    rounding_error = 100 * np.finfo(source.dtype).eps * np.abs(source[:256]).max()
    z_sd = design.compute_sd(z)
    scale = np.maximum(z_sd, rounding_error or 1)
    gram = design.compute_gram(design.center_columns(z) / scale)
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    is_collinear = eigenvalues[0] < 1e-10 * len(z)
    has_constant_column = (z_sd <= rounding_error).any()
    if is_collinear or has_constant_column:
        raise OverlapError(
            "The concept coordinates do not vary, or are collinear, over these rows. Use texts "
            "that differ in each concept, or a smaller k."
        )
    return eigenvectors / np.sqrt(eigenvalues) / scale[:, None]


def _iterate_with_progress(splits: np.ndarray, show_progress: bool) -> Iterator[np.ndarray]:
    with create_progress_bar("Cross-fitting", len(splits), "split", show_progress) as progress_bar:
        for split in splits:
            yield split
            progress_bar.update()


def _check_overlap(
    residuals: Residuals, whitening_matrix: np.ndarray, design: Design, min_overlap: float
) -> float:
    """Return the overlap, as defined in `CrossFit`, and refuse one below `min_overlap`."""
    residual_gram = design.compute_gram(residuals.values[:, :, 1:]).mean(axis=0)
    variance_fractions = np.linalg.eigvalsh(whitening_matrix.T @ residual_gram @ whitening_matrix)
    overlap = min(float(variance_fractions[0]), 1)
    if overlap < max(min_overlap, 1e-12):
        raise OverlapError(
            f"Poor overlap: the controls leave {max(overlap, 0):.2%} of the concept coordinate's "
            f"variance, and `min_overlap` is {min_overlap:.0%}. The controls almost determine the "
            "concept, so its effect is not identified. Use more varied texts, a smaller k, or drop "
            "a covariate that measures the concept itself. `controls: outcome` needs less overlap, "
            "and gives an exploratory estimate."
        )
    return overlap
