"""Validation and normalisation of the arguments of Stage 2's public functions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from causalab_concepts.core.lexicon import MULTILINGUAL_MODEL_ADVICE
from causalab_concepts.core.segmentation import is_natural_language
from causalab_concepts.data.labels import Labels
from causalab_concepts.effects.design.covariates import encode_covariates
from causalab_concepts.errors import InputError, Refused, require_choice
from causalab_concepts.subspace.result import Subspace


def name_subspaces(subspaces: Subspace | Mapping[str, Subspace]) -> dict[str, Subspace]:
    """Return the subspaces by concept. A single subspace is named "concept"."""
    if isinstance(subspaces, Subspace):
        return {"concept": subspaces}
    if not isinstance(subspaces, Mapping):
        raise InputError(
            "`subspace` must be a Subspace from fit_subspace, or a dict of them by concept name, "
            f"got {type(subspaces).__name__}."
        )
    if not subspaces:
        raise InputError("`subspace` must have at least one concept, got an empty dict.")
    return dict(subspaces)


def name_covariate_columns(covariates: Any, row_count: int) -> list[str]:
    """Return the name of each column that `covariates` give the design, such as "region: north"."""
    columns = encode_covariates(covariates, row_count, []).columns
    return [f"covariate {column}" if column.isdigit() else str(column) for column in columns]


def get_natural_texts(activations: ArrayLike, texts: ArrayLike | None) -> np.ndarray | None:
    """Return the (n,) texts, or None if they are unknown or `texts` holds identifiers."""
    encoded_texts = getattr(activations, "texts", None)
    if encoded_texts is not None:
        return encoded_texts
    if texts is None:
        return None
    values = np.asarray(texts, object)
    are_strings = all(isinstance(value, str) for value in values.flat)
    return values if are_strings and is_natural_language(values.flat) else None


def check_texts_are_readable(activations: ArrayLike, texts: np.ndarray) -> None:
    """Raise Refused if the vocabulary of the model behind `activations` does not cover `texts`."""
    lexicon = getattr(activations, "lexicon", None)
    objection = lexicon.diagnose_text_coverage(texts) if lexicon else None
    if objection:
        raise Refused(
            f"{objection} {MULTILINGUAL_MODEL_ADVICE} To go on regardless, set `allow_rejected`."
        )


def build_labels(
    labels: Any, probability: ArrayLike | None, concepts: list[str], row_count: int
) -> Labels:
    """Return checked `labels`, given by concept or, for a single concept, as one column."""
    if labels is None:
        labels = {}
    if not isinstance(labels, Mapping | pd.DataFrame):
        if len(concepts) != 1:
            raise InputError(
                f"`labels` must be given by concept, since {len(concepts)} concepts have two "
                "sides. Pass a dict, as in {'politeness': column}."
            )
        labels = {concepts[0]: labels}
    for concept in labels:
        require_choice("concept with two sides in `labels`", concept, concepts)
    return Labels.from_arrays(labels, probability, row_count)


def select_argument_rows(argument: Any, name: str, rows: np.ndarray, row_count: int) -> Any:
    """Return the `rows` of an argument that has a value, or several columns, for each row."""
    if isinstance(argument, Mapping):
        return {
            key: select_argument_rows(column, name, rows, row_count)
            for key, column in argument.items()
        }
    if isinstance(argument, list | tuple):
        if len(argument) == row_count:
            return [argument[row] for row in rows]
        return [select_argument_rows(column, name, rows, row_count) for column in argument]
    if argument is None or len(rows) == row_count:
        return argument
    if len(argument) != row_count:
        raise InputError(
            f"`{name}` must have the {row_count} rows of `outcomes`, got {len(argument)}."
        )
    positional_indexer = getattr(argument, "iloc", argument)
    return positional_indexer[rows]
