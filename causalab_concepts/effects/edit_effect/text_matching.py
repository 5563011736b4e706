"""Among a few fixed texts, the pairs that differ by one edit of a concept."""

import numpy as np
from scipy.spatial.distance import cdist

from causalab_concepts.core.text_diff import compute_word_diff
from causalab_concepts.effects.estimator_constants import CONSTANTS
from causalab_concepts.subspace.result import Subspace


def _count_edited_words(before: str, after: str) -> int:
    removed, added = compute_word_diff(before, after)
    return len(removed) + len(added)


def _compute_pair_cosines(subspace: Subspace) -> np.ndarray:
    """Return the cosines between the edits of the subspace's own pairs and that subspace."""
    if not subspace.errors.any():
        return np.ones(1)
    return np.sqrt(1 - subspace.errors[subspace.errors > 0] ** 2)


def _compute_word_distances(texts: np.ndarray) -> np.ndarray:
    """Return the (t, t) numbers of words that are removed or added between two texts."""
    distances = np.empty((len(texts), len(texts)), int)
    for index, before in enumerate(texts):
        distances[index] = [_count_edited_words(before, after) for after in texts]
    return distances


def _compute_max_edit_size(pair_texts: np.ndarray) -> float:
    """Return the most words that may differ in a match, given the (2, m) texts of the pairs."""
    sizes = [_count_edited_words(negative, positive) for negative, positive in pair_texts.T]
    large_size = np.quantile(sizes, CONSTANTS.match_edit_size_quantile)
    return CONSTANTS.match_edit_size_offset + CONSTANTS.match_edit_size_multiplier * large_size


def _find_pairs_with_intermediate(distances: np.ndarray, detour_ratio: float) -> np.ndarray:
    """Return a (t, t) mask of the pairs that differ in two ways: a third text is between them."""
    has_intermediate = np.zeros(distances.shape, bool)
    for from_intermediate in distances:
        is_other_text = from_intermediate > 0
        detours = from_intermediate[:, None] + from_intermediate
        is_on_path = detours <= detour_ratio * distances
        has_intermediate |= np.outer(is_other_text, is_other_text) & is_on_path
    return has_intermediate


def _select_mutual_best_matches(is_candidate: np.ndarray, cosines: np.ndarray) -> np.ndarray:
    scores = np.where(is_candidate, cosines, 0)
    best_matches = np.maximum(scores, scores.T).argmax(axis=1)
    indices = np.arange(len(best_matches))
    is_mutual = best_matches[best_matches] == indices
    negatives = np.flatnonzero(is_mutual & is_candidate[indices, best_matches])
    return np.c_[negatives, best_matches[negatives]]


def find_matched_text_pairs(
    subspace: Subspace, activations: np.ndarray, texts: np.ndarray | None
) -> np.ndarray:
    """Return (pairs, 2) indices of the texts that are each other's best match, negative first.

    `activations` (t, d) and `texts` (t,) are those of the distinct texts.
    """
    squared_distances = cdist(activations, activations, "sqeuclidean")
    projections = activations @ (subspace.edit / np.linalg.norm(subspace.edit))
    edit_norms = np.sqrt(np.where(squared_distances > 0, squared_distances, 1))
    cosines = (projections - projections[:, None]) / edit_norms
    pair_cosines = _compute_pair_cosines(subspace)

    if texts is None or subspace.edits is None or subspace.edits.texts is None:
        low_cosine = np.quantile(pair_cosines, CONSTANTS.match_cosine_quantile)
        is_candidate = cosines >= CONSTANTS.match_cosine_fraction * low_cosine
        is_candidate &= ~_find_pairs_with_intermediate(
            squared_distances, CONSTANTS.match_detour_ratio
        )
    else:
        # The words show that an edit is small, so its direction may be less aligned.
        word_distances = _compute_word_distances(texts)
        min_cosine = np.median(pair_cosines) / CONSTANTS.text_match_cosine_divisor
        is_candidate = cosines >= max(min_cosine, CONSTANTS.min_text_match_cosine)
        is_candidate &= word_distances <= _compute_max_edit_size(subspace.edits.texts)
        is_candidate &= ~_find_pairs_with_intermediate(word_distances, detour_ratio=1)
    return _select_mutual_best_matches(is_candidate, cosines)
