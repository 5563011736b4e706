"""Assignment of rows to cross-fitting folds, with dependent rows in the same fold."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from causalab_concepts.core.grouping import assign_folds, encode_labels, find_connected_components
from causalab_concepts.effects.design.design import MIN_RELIABLE_CLUSTERS, Design, Note, NoteKind
from causalab_concepts.errors import InputError

MIN_FOLDS = 2
MAX_FOLDS = 50


def count_folds(folds: int | ArrayLike) -> int:
    """Return the validated number of folds, from that number or from each row's fold label."""
    fold_count = folds if isinstance(folds, int | np.integer) else len(np.unique(folds))
    if not MIN_FOLDS <= fold_count <= MAX_FOLDS:
        raise InputError(f"`folds` must be from {MIN_FOLDS} to {MAX_FOLDS}, got {fold_count}.")
    return int(fold_count)


def draw_folds(design: Design, folds: int | ArrayLike, repeats: int, seed: int) -> np.ndarray:
    """Return (repeats, n) fold indices: random if `folds` is a count, or else `folds` validated."""
    if not isinstance(folds, int | np.integer):
        return _validate_fold_labels(design, folds, repeats)
    if repeats < 1:
        raise InputError(f"`repeats` must be at least 1, got {repeats}.")
    rng = np.random.default_rng(seed)
    return np.array([assign_folds(design.fold_units, int(folds), rng) for _ in range(repeats)])


def _validate_fold_labels(design: Design, folds: ArrayLike, repeats: int) -> np.ndarray:
    """Return (repeats, n) fold indices from the user's (n,) or (repeats, n) labels."""
    splits = [encode_labels(labels, len(design), "folds")[0] for labels in np.atleast_2d(folds)]
    if repeats not in (1, len(splits)):
        raise InputError(
            f"`repeats` must equal the {len(splits)} rows of `folds`, got {repeats}. Leave out "
            "`repeats`, and give `folds` a row for each repeat."
        )
    unit_count = design.fold_units.max() + 1
    for split_index, split in enumerate(splits):
        unit_fold_codes = design.fold_units * (split.max() + 1) + split
        if len(np.unique(unit_fold_codes)) > unit_count:
            raise InputError(
                f"`folds` must not split a cluster or a set of identical texts, and repeat "
                f"{split_index} does. Keep each in one fold."
            )
    return np.array(splits)


def check_group_counts(
    text_codes: np.ndarray, clusters: Sequence[np.ndarray], fold_count: int
) -> list[Note]:
    """Return a note wherever texts or clusters are few, and refuse fewer than `fold_count`."""
    groupings = [(NoteKind.FEW_TEXTS, "different texts", text_codes)]
    groupings += [(NoteKind.FEW_CLUSTERS, "clusters", codes) for codes in clusters]
    notes = []
    for kind, group_noun, codes in groupings:
        group_count = codes.max() + 1
        if group_count >= MIN_RELIABLE_CLUSTERS:
            continue
        if group_count < fold_count:
            raise InputError(
                f"There are {group_count} {group_noun}, too few for {fold_count} folds. Add more, "
                "or lower `folds`."
            )
        message = f"With only {group_count} {group_noun}, the intervals are approximate."
        notes.append(Note(kind, message))
    return notes


def choose_fold_units(
    text_codes: np.ndarray, clusters: Sequence[np.ndarray], fold_count: int
) -> tuple[np.ndarray, list[Note]]:
    """Return (n,) codes of the sets of rows that stay in one fold, and any notes.

    A set holds identical texts and, where the folds can still be balanced, whole clusters of the
    broadest clustering dimension.
    """
    for cluster_codes in clusters:
        component_codes = find_connected_components(text_codes, cluster_codes)
        component_sizes = np.bincount(component_codes)
        largest_cluster_size = int(np.bincount(cluster_codes).max())
        max_component_size = max(len(text_codes) / fold_count, 2 * largest_cluster_size)
        if len(component_sizes) >= fold_count and component_sizes.max() <= max_component_size:
            return component_codes, []
    if not clusters:
        return text_codes, []
    message = (
        "Shared texts link the clusters, so folds keep identical texts together but not "
        "clusters. Standard errors are clustered by both."
    )
    return text_codes, [Note(NoteKind.TEXTS_LINK_CLUSTERS, message)]
