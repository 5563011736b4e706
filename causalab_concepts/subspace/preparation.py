"""Validation of one concept's `PairActivations`, and their preparation for fitting."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from causalab_concepts.core.activations import get_activation_source
from causalab_concepts.core.arrays import validate_matrix
from causalab_concepts.core.grouping import EncodedLabels, encode_labels
from causalab_concepts.core.lexicon import MULTILINGUAL_MODEL_ADVICE
from causalab_concepts.core.model_identity import ModelIdentity, require_same_source
from causalab_concepts.core.segmentation import split_words
from causalab_concepts.errors import InputError
from causalab_concepts.subspace.independent_pairs import (
    MIN_PAIRS,
    IndependentPairs,
    find_independent_pairs,
    require_min_pairs,
)
from causalab_concepts.subspace.pair_activations import PairActivations
from causalab_concepts.subspace.pair_sample import PairSample
from causalab_concepts.subspace.wordings import EditWordings

# Relative to the negative side's norm. Equal inputs in different batches differ by rounding.
MIN_RELATIVE_DIFFERENCE = 1e-5


@dataclass(frozen=True)
class PreparedConcept:
    """One concept's validated input. Each array has an entry for each of the m input pairs.

    Attributes:
        pairs: The pairs whose two sides differ.
        independent_pairs: Those of `pairs` that the diagnostics use, with their units and folds.
        input_pair_count: m.
        scores: (m,) the change in a rating of the concept.
        nuisances: For each name, its change (m,), or its values in both texts (m, 2).
        texts: (2, m), with the negative side first.
        coverage_problem: Why the model's vocabulary does not cover the texts, if it does not.
    """

    pairs: PairSample
    independent_pairs: IndependentPairs
    input_pair_count: int
    source: ModelIdentity | None
    groups: EncodedLabels | None
    scores: np.ndarray | None
    nuisances: dict[str, np.ndarray]
    options: Mapping[str, Any]
    texts: np.ndarray | None
    wordings: EditWordings | None
    coverage_problem: str | None

    def select_layers(self, indices: Sequence[int]) -> PreparedConcept:
        """Return the same concept at the `indices` among its concatenated layers."""
        assert self.source is not None
        layer_count = len(self.source.layers)
        tested_pairs = self.independent_pairs.pairs.layers(indices, layer_count)
        layers = [self.source.layers[index] for index in indices]
        return replace(
            self,
            pairs=self.pairs.layers(indices, layer_count),
            independent_pairs=replace(self.independent_pairs, pairs=tested_pairs),
            source=self.source.with_layers(*layers),
        )


def prepare_concept(activations: PairActivations, seed: int) -> PreparedConcept:
    """Return the validated pairs, without those whose sides are identical, in units and folds."""
    source = _get_common_source(activations)
    negative = validate_matrix(activations.negative, "The negative side")
    positive = validate_matrix(activations.positive, "The positive side")
    if negative.shape != positive.shape:
        raise InputError(
            f"`positive` must have the shape of `negative`, {negative.shape}, got "
            f"{positive.shape}. Row j of each must be one pair."
        )
    pair_count = len(negative)
    classes = _encode_classes(activations.labels, pair_count)
    sides_differ = _find_differing_pairs(negative, positive, classes)
    differing_count = int(sides_differ.sum())

    texts = _validate_texts(activations, pair_count)
    wordings = None
    coverage_problem = None
    if texts is not None:
        negative_texts, positive_texts = texts
        wordings = EditWordings.from_texts(negative_texts, positive_texts)
        coverage_problem = _diagnose_vocabulary_coverage(activations, texts, wordings)
    if coverage_problem and differing_count < MIN_PAIRS:
        raise InputError(f"{coverage_problem} {MULTILINGUAL_MODEL_ADVICE}")
    require_min_pairs(differing_count, f"of the {pair_count} have two different sides")

    pairs = PairSample.from_arrays(negative, positive, classes, seed, source).select(sides_differ)
    cluster_codes = None
    if activations.cluster is not None:
        clusters = encode_labels(activations.cluster, pair_count, "cluster")
        cluster_codes = clusters.codes[sides_differ]
    nuisances = _collect_nuisances(activations, texts, pair_count)
    independent_pairs = find_independent_pairs(pairs, cluster_codes, seed)
    groups = None
    if activations.groups is not None:
        groups = encode_labels(activations.groups, pair_count, "groups")
    scores = None
    if activations.scores is not None:
        scores = _validate_pair_values(activations.scores, "scores", [(pair_count,)])
    return PreparedConcept(
        pairs=pairs,
        independent_pairs=independent_pairs,
        input_pair_count=pair_count,
        source=source,
        groups=groups,
        scores=scores,
        nuisances=nuisances,
        options=activations.options,
        texts=texts,
        wordings=wordings,
        coverage_problem=coverage_problem,
    )


def _get_common_source(activations: PairActivations) -> ModelIdentity | None:
    negative_source = get_activation_source(activations.negative)
    positive_source = get_activation_source(activations.positive)
    require_same_source(negative_source, positive_source, "The negative and positive activations")
    return negative_source or positive_source


def _encode_classes(
    labels: tuple[ArrayLike, ArrayLike] | None, pair_count: int
) -> np.ndarray | None:
    """Return (m, 2) codes of the labels of the negative and the positive texts."""
    if labels is None:
        return None
    all_labels = np.concatenate([np.asarray(side, object) for side in labels])
    codes = encode_labels(all_labels, 2 * pair_count, "labels (both sides together)").codes
    return codes.reshape(2, -1).T


def _find_differing_pairs(
    negative: np.ndarray, positive: np.ndarray, classes: np.ndarray | None
) -> np.ndarray:
    """Return an (m,) mask of the pairs whose sides differ in both activation and class."""
    distances = np.linalg.norm(positive - negative, axis=1)
    sides_differ = distances > MIN_RELATIVE_DIFFERENCE * np.linalg.norm(negative, axis=1)
    if classes is not None:
        sides_differ &= classes[:, 0] != classes[:, 1]
    return sides_differ


def _get_attribute_of_both_sides(activations: PairActivations, name: str) -> list[Any] | None:
    """Return an `Activations` attribute of each side, or None unless both sides have it."""
    negative_value = getattr(activations.negative, name, None)
    positive_value = getattr(activations.positive, name, None)
    if negative_value is None or positive_value is None:
        return None
    return [negative_value, positive_value]


def _validate_texts(activations: PairActivations, pair_count: int) -> np.ndarray | None:
    """Return the (2, m) texts that were passed, else those that the arrays carry, else None."""
    sides: Sequence[Sequence[str]] | None = activations.texts
    if sides is None:
        sides = _get_attribute_of_both_sides(activations, "texts")
    if sides is None:
        return None
    texts = np.array(sides, object)
    if texts.shape != (2, pair_count):
        raise InputError(
            f"`texts` must hold {pair_count} negative texts and as many positive ones, got shape "
            f"{texts.shape}."
        )
    for text in texts.flat:
        if not isinstance(text, str):
            raise InputError(f"`texts` must hold strings, got {text!r}.")
    return texts


def _diagnose_vocabulary_coverage(
    activations: PairActivations, texts: np.ndarray, wordings: EditWordings
) -> str | None:
    """Return why the model's vocabulary does not cover the texts or their edits, or None."""
    sides = (activations.negative, activations.positive)
    for side, side_texts in zip(sides, texts, strict=True):
        lexicon = getattr(side, "lexicon", None)
        if lexicon is None:
            continue
        problem = lexicon.diagnose_text_coverage(side_texts)
        if problem is None:
            problem = lexicon.diagnose_edit_coverage(wordings.word_diffs)
        if problem is not None:
            return problem
    return None


def _validate_pair_values(
    values: ArrayLike, name: str, allowed_shapes: Sequence[tuple[int, ...]]
) -> np.ndarray:
    """Return `values` as floats, where NaN marks a missing value."""
    try:
        array = np.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers: {error}") from error
    if array.shape not in allowed_shapes:
        expected_shapes = " or ".join(map(str, allowed_shapes))
        raise InputError(
            f"{name} must have shape {expected_shapes}, with one row for each pair, got "
            f"{array.shape}."
        )
    infinite_rows = np.nonzero(np.isinf(array))[0]
    if len(infinite_rows):
        raise InputError(
            f"{name} must be finite or NaN, got an infinite value in row {infinite_rows[0]}."
        )
    return array


def _count_text_lengths(
    activations: PairActivations, texts: np.ndarray | None
) -> np.ndarray | None:
    """Return the (m, 2) lengths of the texts: in tokens where these are known, else in words."""
    token_counts = _get_attribute_of_both_sides(activations, "tokens")
    if token_counts is not None:
        return np.array(token_counts, float).T
    if texts is None:
        return None
    word_counts = [len(split_words(text)) for text in texts.flat]
    return np.array(word_counts, float).reshape(texts.shape).T


def _collect_nuisances(
    activations: PairActivations, texts: np.ndarray | None, pair_count: int
) -> dict[str, np.ndarray]:
    """Return the text length, where it is known, followed by the user's nuisances."""
    allowed_shapes = [(pair_count,), (pair_count, 2)]
    nuisances = {
        name: _validate_pair_values(values, name, allowed_shapes)
        for name, values in activations.nuisances.items()
    }
    lengths = _count_text_lengths(activations, texts)
    if lengths is None:
        return nuisances
    length_name = "token length" if "length" in nuisances else "length"
    return {length_name: lengths, **nuisances}
