"""Construction of scikit-learn estimators from a `learner` setting."""

import importlib.util
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin, clone

from causalab_concepts.errors import InputError, format_suggestion

# Each short name's class and default parameters. "ridge" reaches this table only within a pair.
NAMED_REGRESSORS: dict[str, tuple[str, dict[str, Any]]] = {
    "gradient_boosting": ("sklearn.ensemble.HistGradientBoostingRegressor", {}),
    "lasso": ("sklearn.linear_model.LassoCV", {}),
    "ridge": ("sklearn.linear_model.RidgeCV", {"alphas": np.logspace(-3, 6, 19)}),
    "random_forest": (
        "sklearn.ensemble.RandomForestRegressor",
        {"n_estimators": 200, "max_features": "sqrt", "min_samples_leaf": 5},
    ),
}


def build_seeded_estimator(learner: object, options: Mapping[str, Any], seed: int) -> BaseEstimator:
    """Return a new estimator from a name or an instance, with `seed` in any unset random state."""
    if isinstance(learner, str):
        estimator = build_regressor(learner, options)
    elif options:
        raise InputError(
            f"With `learner_options`, `learner` must be a name, got {learner!r}. Remove "
            "`learner_options`."
        )
    elif isinstance(learner, BaseEstimator):
        estimator = learner
    else:
        raise InputError(f"`learner` must be a name or a scikit-learn estimator, got {learner!r}.")
    seeds = {}
    for parameter_name, value in estimator.get_params().items():
        if parameter_name.endswith("random_state") and value is None:
            seeds[parameter_name] = seed
    return clone(estimator).set_params(**seeds)


def build_regressor(name: str, parameters: Mapping[str, Any]) -> BaseEstimator:
    """Return a regressor from its short name, or from its full name in scikit-learn."""
    class_path, default_parameters = NAMED_REGRESSORS.get(name, (name, {}))
    regressor_class = _import_regressor_class(class_path)
    if regressor_class is None:
        raise InputError(
            f"Unknown learner {name!r}. {format_suggestion(name, NAMED_REGRESSORS)} Or give a "
            "regressor's full name, such as sklearn.svm.SVR."
        )
    try:
        regressor = regressor_class(**{**default_parameters, **parameters})
        regressor._validate_params()
    except (TypeError, ValueError) as error:
        raise InputError(f"Learner {name}: {error}") from error
    return regressor


def _import_regressor_class(class_path: str) -> type | None:
    """Return the regressor class at `class_path`, or None if there is none.

    Only a public subpackage of scikit-learn is imported, since a study file can supply the path.
    """
    module_name, _, class_name = class_path.rpartition(".")
    is_sklearn_subpackage = module_name.startswith("sklearn.") and module_name.count(".") == 1
    is_private = "._" in module_name
    if not is_sklearn_subpackage or is_private or not importlib.util.find_spec(module_name):
        return None
    candidate = getattr(importlib.import_module(module_name), class_name, None)
    if isinstance(candidate, type) and issubclass(candidate, RegressorMixin):
        return candidate
    return None
