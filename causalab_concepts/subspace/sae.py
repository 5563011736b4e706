"""The `sae` method: the features of a pretrained sparse autoencoder that the pairs change most."""

from functools import partial
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array, vstack

from causalab_concepts.core.chunking import iter_row_chunks
from causalab_concepts.subspace.autoencoder import SparseAutoencoder, load_autoencoder
from causalab_concepts.subspace.methods import compute_contrast_basis
from causalab_concepts.subspace.pair_sample import PairSample
from causalab_concepts.subspace.sae_compatibility import (
    require_training_model,
    require_training_site,
)


def select_sae_features(
    pairs: PairSample, k: int, path: str | Path, any_model: bool = False
) -> np.ndarray:
    """Return the (d, k) decoder directions of the features with the largest mean change.

    Args:
        path: A directory in SAELens's format.
        any_model: Whether to skip the check of the training model's name.
    """
    autoencoder = load_autoencoder(path)
    require_training_site(autoencoder, pairs.width, pairs.source)
    if not any_model:
        require_training_model(autoencoder, pairs.source)
    feature_changes = pairs.derive(autoencoder, partial(_compute_feature_changes, autoencoder))
    class_effects = compute_contrast_basis(pairs).T @ feature_changes
    ranking = np.argsort(-np.linalg.norm(class_effects, axis=0), kind="stable")
    return autoencoder.weights["W_dec"][ranking[:k]].T


def _compute_feature_changes(
    autoencoder: SparseAutoencoder, negative: np.ndarray, positive: np.ndarray
) -> csr_array:
    """Return the (m, features) changes in feature activation, scaled by the decoder's norms."""
    decoder = autoencoder.weights["W_dec"]
    chunks = [
        csr_array(autoencoder.encode(positive[rows]) - autoencoder.encode(negative[rows]))
        for rows in iter_row_chunks(len(negative), len(decoder))
    ]
    changes = vstack(chunks, format="csr")
    return changes.multiply(np.linalg.norm(decoder, axis=1)).tocsr()
