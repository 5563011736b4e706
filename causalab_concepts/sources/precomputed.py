"""An activation source for embeddings that were computed elsewhere, looked up by text."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from causalab_concepts.core.activations import Activations
from causalab_concepts.core.chunking import iter_row_chunks, release_mapped_pages
from causalab_concepts.core.model_identity import ModelIdentity
from causalab_concepts.core.segmentation import split_words
from causalab_concepts.core.sites import Layer
from causalab_concepts.data.spans import Span
from causalab_concepts.errors import InputError
from causalab_concepts.models.cache.assembler import ActivationAssembler
from causalab_concepts.models.cache.encoded_chunk import EncodedChunk

# Between two vectors of one text. Batching and reduced precision stay well under it.
MAX_RELATIVE_DISTANCE = 0.05
MIN_NORM = 1e-12


@dataclass(frozen=True)
class TextEmbeddings:
    """The embeddings from one file or input.

    Attributes:
        name: What error messages call them.
        values: (n, d), possibly memory-mapped. Row i belongs to `texts[i]`.
        worded: Whether `texts` are the real texts, as opposed to placeholder keys.
    """

    name: str
    texts: Sequence[str]
    values: np.ndarray
    worded: bool = True


class PrecomputedSource:
    """An `ActivationSource` over several `TextEmbeddings`, its shards, which are not copied.

    A global index counts rows across the shards. A repeated text resolves to its first row.
    """

    def __init__(
        self, name: str, shards: Sequence[TextEmbeddings], normalize: bool = False
    ) -> None:
        first_shard = shards[0]
        self.width = first_shard.values.shape[1]
        self.identity = ModelIdentity(
            model=name,
            revision=None,
            dtype=str(first_shard.values.dtype),
            weights=f"unknown, {self.width} wide",
            layers=("last",),
            pooling=None,
            normalize=normalize,
            chat_template=False,
        )
        self._shards = shards
        row_counts = [len(shard.texts) for shard in shards]
        self._shard_offsets = np.cumsum([0, *row_counts[:-1]])
        self._index_by_text: dict[str, int] = {}
        for shard, offset in zip(shards, self._shard_offsets.tolist(), strict=True):
            if shard.values.shape[1] != self.width:
                raise InputError(
                    f"{shard.name} has {shard.values.shape[1]} dimensions and {first_shard.name} "
                    f"has {self.width}. Embed all the texts with one model."
                )
            for global_index, text in enumerate(shard.texts, offset):
                self._index_by_text.setdefault(text, global_index)
            self._require_consistent_duplicates(shard, offset)

    def _require_consistent_duplicates(self, shard: TextEmbeddings, offset: int) -> None:
        """Reject a repeated text with a different vector, which shows that rows are misaligned."""
        first_indices = np.array([self._index_by_text[text] for text in shard.texts])
        duplicate_rows = np.flatnonzero(first_indices != offset + np.arange(len(first_indices)))
        has_text = [bool(shard.texts[row]) for row in duplicate_rows.tolist()]
        duplicate_rows = duplicate_rows[has_text]
        for chunk in iter_row_chunks(len(duplicate_rows), self.width):
            rows = duplicate_rows[chunk]
            first_vectors = self._gather_vectors(first_indices[rows])
            distances = np.linalg.norm(shard.values[rows] - first_vectors, axis=1)
            is_different = distances > MAX_RELATIVE_DISTANCE * np.linalg.norm(first_vectors, axis=1)
            if is_different.any():
                text = shard.texts[int(rows[is_different.argmax()])]
                raise InputError(
                    f"The text {text[:40]!r} has two different vectors, one of them in "
                    f"{shard.name}. Keep the vectors in their table's order, all from one model."
                )

    def _find_shard_indices(self, global_indices: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._shard_offsets, global_indices, "right") - 1

    def _gather_vectors(self, global_indices: np.ndarray) -> np.ndarray:
        """Return an (n, d) float32 copy of these rows, and release any pages that were mapped."""
        shard_indices = self._find_shard_indices(global_indices)
        vectors = np.empty((len(global_indices), self.width), np.float32)
        for shard_index in np.unique(shard_indices):
            shard_values = self._shards[shard_index].values
            is_in_shard = shard_indices == shard_index
            rows = global_indices[is_in_shard] - self._shard_offsets[shard_index]
            vectors[is_in_shard] = shard_values[rows]
            release_mapped_pages(shard_values)
        return vectors

    def _find_global_indices(self, texts: Sequence[str]) -> np.ndarray:
        for text in texts:
            if text not in self._index_by_text:
                raise InputError(f"There is no vector for the text {text[:40]!r}. Embed it too.")
        return np.array([self._index_by_text[text] for text in texts])

    def get_vectors(self, texts: Sequence[str]) -> np.ndarray:
        """Return the (n, d) float32 vectors of `texts` as they were given, never normalised."""
        return self._gather_vectors(self._find_global_indices(texts))

    def at(self, layers: Sequence[Layer]) -> PrecomputedSource:
        """Return this source, which has only the layer "last"."""
        if tuple(layers) != self.identity.layers:
            raise InputError(
                "Vectors that were computed elsewhere have no other layers: `layers` must be "
                f"{list(self.identity.layers)}, got {list(layers)}."
            )
        return self

    def read(
        self, texts: Sequence[str], spans: Sequence[Span] | None = None
    ) -> tuple[Activations, np.ndarray]:
        """Return (n, d) activations, and an all-false truncation mask. `spans` are ignored."""
        global_indices = self._find_global_indices(texts)
        rows = np.arange(len(texts))
        word_counts = np.array([len(split_words(text)) for text in texts])
        is_truncated = np.zeros(len(texts), bool)
        assembly = ActivationAssembler(rows, None)
        for chunk in iter_row_chunks(len(rows), self.width):
            vectors = self._gather_vectors(global_indices[chunk])
            is_finite = np.isfinite(vectors).all(axis=1)
            if not is_finite.all():
                text = texts[chunk.start + is_finite.argmin()]
                raise InputError(
                    f"The vector of {text[:40]!r} has a missing value. Embed it again."
                )
            if self.identity.normalize:
                vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), MIN_NORM)
            assembly.add_chunk(
                rows[chunk], EncodedChunk(vectors, word_counts[chunk], is_truncated[chunk])
            )

        matrix = assembly.finalize_matrix()
        shard_indices = np.unique(self._find_shard_indices(global_indices)).tolist()
        if all(self._shards[index].worded for index in shard_indices):
            return Activations.from_array(matrix, self.identity, word_counts, texts), is_truncated
        return Activations.from_array(matrix, self.identity, None, None), is_truncated
