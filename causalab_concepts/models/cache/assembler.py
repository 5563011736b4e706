"""Builds the activation matrix of a list of inputs from chunks of its distinct inputs."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import numpy as np

from causalab_concepts.core.file_io import translate_write_errors
from causalab_concepts.models.cache.encoded_chunk import EncodedChunk
from causalab_concepts.models.cache.keys import InputItem

MAX_IN_MEMORY_BYTES = 2**28  # a larger matrix is kept in a temporary file
FLOAT32_BYTES = 4


class ActivationAssembler:
    """Copies the activations of each distinct input into every output row that has that input.

    Args:
        codes: (n,) the index of each row's distinct input.
        directory: Where a large matrix is kept. The default is the system's temporary directory.

    Attributes:
        is_filled: (distinct inputs,) which inputs have been added.
        token_counts, is_truncated: (n,) as in `EncodedChunk`, for each row.
    """

    def __init__(self, codes: np.ndarray, directory: Path | None) -> None:
        self._directory = directory or Path(tempfile.gettempdir())
        self._row_count = len(codes)
        self._rows_by_input = np.argsort(codes, kind="stable")
        self._repeat_counts = np.bincount(codes)
        self._input_offsets = np.cumsum(self._repeat_counts) - self._repeat_counts
        self._width = 0
        self._matrix: np.ndarray | None = None
        self._file: IO[bytes] | None = None
        self.is_filled = np.zeros(len(self._repeat_counts), bool)
        self.token_counts = np.zeros(len(codes), int)
        self.is_truncated = np.zeros(len(codes), bool)

    @classmethod
    def from_items(
        cls, items: Sequence[InputItem], directory: Path | None
    ) -> tuple[ActivationAssembler, list[InputItem]]:
        """Return an assembler for `items`, and the sorted distinct items that it indexes."""
        distinct_items = sorted(set(items))
        index_by_item = {item: index for index, item in enumerate(distinct_items)}
        codes = np.array([index_by_item[item] for item in items])
        return cls(codes, directory), distinct_items

    def add_chunk(self, input_indices: np.ndarray, chunk: EncodedChunk) -> None:
        """Fill the rows of the distinct inputs `input_indices`, which `chunk` holds in order."""
        repeat_counts = self._repeat_counts[input_indices]
        chunk_rows = np.repeat(np.arange(len(input_indices)), repeat_counts)
        first_repeats = np.cumsum(repeat_counts) - repeat_counts
        repeat_indices = np.arange(len(chunk_rows)) - first_repeats[chunk_rows]
        input_offsets = self._input_offsets[input_indices]
        output_rows = self._rows_by_input[input_offsets[chunk_rows] + repeat_indices]
        self.token_counts[output_rows] = chunk.token_counts[chunk_rows]
        self.is_truncated[output_rows] = chunk.is_truncated[chunk_rows]
        self.is_filled[input_indices] = True
        self._width = chunk.values.shape[1]
        if FLOAT32_BYTES * self._row_count * self._width > MAX_IN_MEMORY_BYTES:
            self._write_rows_to_file(output_rows, chunk.values, chunk_rows)
            return
        if self._matrix is None:
            self._matrix = np.empty((self._row_count, self._width), np.float32)
        self._matrix[output_rows] = chunk.values[chunk_rows]

    def _write_rows_to_file(
        self, output_rows: np.ndarray, values: np.ndarray, value_rows: np.ndarray
    ) -> None:
        # Writing through a memory map would crash the process on a full disk.
        with translate_write_errors(self._directory):
            if self._file is None:
                self._file = tempfile.TemporaryFile(dir=self._directory)  # noqa: SIM115
            for row, value_row in zip(output_rows.tolist(), value_rows.tolist(), strict=True):
                self._file.seek(FLOAT32_BYTES * self._width * row)
                self._file.write(values[value_row].data)
            self._file.flush()

    def finalize_matrix(self) -> np.ndarray:
        """Return the (n, d) float32 matrix, memory-mapped if it is large. Call this once."""
        if self._matrix is not None:
            return self._matrix
        if self._file is None:
            raise RuntimeError("`add_chunk` must be called before `finalize_matrix`.")
        with self._file as file:
            return np.memmap(file, np.float32, "r+", shape=(self._row_count, self._width))
