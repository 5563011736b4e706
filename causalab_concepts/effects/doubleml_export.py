"""A fit of θ as a DoubleML model."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from causalab_concepts.effects.crossfit import CrossFit
from causalab_concepts.effects.design.design import Design
from causalab_concepts.errors import InputError

if TYPE_CHECKING:
    from doubleml import DoubleMLPLR

type TrainTestSplit = tuple[np.ndarray, np.ndarray]
type ClusterSplit = tuple[list[np.ndarray], list[np.ndarray]]


def _list_row_splits(folds: np.ndarray) -> list[TrainTestSplit]:
    """Return the training rows and the test rows for each fold of (n,) `folds`."""
    return [
        (np.flatnonzero(folds != fold), np.flatnonzero(folds == fold))
        for fold in range(folds.max() + 1)
    ]


def _list_cluster_splits(row_splits: list[TrainTestSplit], units: np.ndarray) -> list[ClusterSplit]:
    """Return the training clusters and the test clusters for each fold."""
    return [([np.unique(units[train])], [np.unique(units[test])]) for train, test in row_splits]


def _build_external_predictions(
    design: Design, fit: CrossFit, treatment_index: int
) -> dict[str, np.ndarray]:
    """Return the (n, repeats) predictions of Y and of one treatment, given the other treatments."""
    columns = [0, 1 + treatment_index]
    residuals = fit.residuals[:, :, columns]
    other_residuals = np.delete(fit.residuals, columns, 2)
    residuals = residuals - other_residuals @ (np.linalg.pinv(other_residuals) @ residuals)
    return {
        "ml_l": (design.outcome - residuals[:, :, 0]).T,
        "ml_m": (fit.z[:, treatment_index] - residuals[:, :, 1]).T,
    }


def build_doubleml_model(
    treatment_names: list[str], design: Design, fit: CrossFit, remainder: np.ndarray
) -> DoubleMLPLR:
    """Return a DoubleMLPLR that is fitted from our out-of-fold predictions, with no new learning.

    DoubleML solves one treatment at a time, so the other treatments' residuals are partialled out
    of each one's predictions. By the Frisch-Waugh-Lovell theorem, that gives our joint estimate.
    `remainder` is R, (n, d), which joins the covariates in the model's data.
    """
    try:
        import doubleml
        from doubleml.utils import DMLDummyRegressor
    except ImportError as error:
        raise InputError("This needs DoubleML: install the `doubleml` extra.") from error
    if design.is_weighted:
        raise InputError(
            "DoubleML's partially linear model takes no weights. Fit without `weights` or `trials`."
        )
    treatment_columns = [f"z_{name}" for name in treatment_names]
    controls = pd.DataFrame(np.hstack([design.covariates, remainder])).add_prefix("w")
    treatments = dict(zip(treatment_columns, fit.z.T, strict=True))
    other_columns = pd.DataFrame({"y": design.outcome, "cluster": design.fold_units, **treatments})
    is_clustered = design.fold_units.max() + 1 < len(design)
    data = doubleml.DoubleMLData(
        pd.concat([controls, other_columns], axis=1),
        y_col="y",
        d_cols=treatment_columns,
        x_cols=list(controls.columns),
        cluster_cols="cluster" if is_clustered else None,
    )
    model = doubleml.DoubleMLPLR(
        data, DMLDummyRegressor(), DMLDummyRegressor(), draw_sample_splitting=False
    )
    row_splits = [_list_row_splits(folds) for folds in fit.folds]
    cluster_splits = None
    if is_clustered:
        cluster_splits = [_list_cluster_splits(splits, design.fold_units) for splits in row_splits]
    model.set_sample_splitting(row_splits, cluster_splits)
    predictions = {
        column: _build_external_predictions(design, fit, index)
        for index, column in enumerate(treatment_columns)
    }
    return model.fit(external_predictions=predictions)
