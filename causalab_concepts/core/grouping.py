"""Integer codes for groups of dependent rows, and random folds that keep each group together."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from causalab_concepts.core.chunking import stream_row_chunks
from causalab_concepts.errors import InputError


class EncodedLabels(NamedTuple):
    """(n,) `codes` that index `levels`, the distinct labels in sorted order."""

    codes: np.ndarray
    levels: list[str]


def encode_labels(labels: ArrayLike, row_count: int, name: str) -> EncodedLabels:
    """Return integer codes for the `row_count` labels. `name` identifies them in error messages."""
    values = np.asarray(labels, dtype=object)
    if values.shape != (row_count,):
        raise InputError(
            f"{name} must have one value for each of {row_count} rows, got shape {values.shape}."
        )
    codes, levels = pd.factorize(values, sort=True)
    if (codes < 0).any():
        raise InputError(f"{name} is missing in row {codes.argmin()}. Give every row a value.")
    return EncodedLabels(codes, [str(level) for level in levels])


def renumber_codes(codes: np.ndarray) -> np.ndarray:
    """Return consecutive codes from 0 that preserve the order of `codes`."""
    _, consecutive_codes = np.unique(codes, return_inverse=True)
    return consecutive_codes


def encode_distinct_rows(matrix: np.ndarray) -> np.ndarray:
    """Return (n,) codes that are equal for identical rows, and independent of the rows' order."""
    # Each row is hashed as a sum of its 32-bit words times random odd multipliers, modulo 2⁶⁴.
    words_per_row = matrix.shape[1] * matrix.itemsize // 4
    rng = np.random.default_rng(0)
    multipliers = rng.integers(2**63, size=words_per_row, dtype=np.uint64) * 2 + 1
    hashes = np.empty(len(matrix), np.uint64)
    first_column = np.empty(len(matrix))
    for rows in stream_row_chunks(matrix):
        words = np.ascontiguousarray(matrix[rows]).view(np.uint32)
        hashes[rows] = np.einsum("ij,j->i", words, multipliers)
        first_column[rows] = matrix[rows, 0]
    _, first_occurrences, hash_codes = np.unique(hashes, return_index=True, return_inverse=True)
    # Rounding changes the order of the hashes. Ranking by a value keeps the splits reproducible.
    order = np.argsort(first_column[first_occurrences], kind="stable")
    ranks = np.argsort(order)
    return ranks[hash_codes]


def find_connected_components(*keys: np.ndarray) -> np.ndarray:
    """Return (n,) component codes of the graph in which rows that share a key are adjacent.

    Each argument holds codes, of shape (n,) or (n, j). The columns of one argument share a range.
    """
    row_count = len(keys[0])
    node_columns = []
    node_count = 0
    for key in keys:
        node_columns.append(key.reshape(row_count, -1) + node_count)
        node_count += int(key.max()) + 1
    # Each key value is a node, and each row joins its first node to all of its others.
    nodes = np.hstack(node_columns)
    first_nodes = nodes[:, 0]
    edges = (np.repeat(first_nodes, nodes.shape[1]), nodes.ravel())
    graph = coo_array((np.ones(nodes.size, bool), edges), shape=(node_count, node_count))
    _, node_components = connected_components(graph, directed=False)
    return renumber_codes(node_components[first_nodes])


def assign_folds(units: np.ndarray, fold_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return (n,) random folds. A unit's rows share a fold, and folds get equally many units."""
    unit_folds = rng.permutation(units.max() + 1) % fold_count
    return unit_folds[units]


def sum_by_group(codes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the sum of the rows of `values` for each code from 0 to `codes.max()`."""
    row_count = len(codes)
    indicator = coo_array((np.ones(row_count, values.dtype), (codes, np.arange(row_count))))
    return indicator.tocsr() @ values
