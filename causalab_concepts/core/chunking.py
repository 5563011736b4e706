"""Row-wise passes, in bounded memory, over arrays that may be memory-mapped."""

import mmap
from collections.abc import Iterator

import numpy as np

VALUES_PER_CHUNK = 2**21
MIN_ROWS_PER_CHUNK = 256


def iter_row_chunks(row_count: int, column_count: int) -> Iterator[slice]:
    """Yield consecutive row slices that each cover about VALUES_PER_CHUNK values."""
    chunk_size = max(VALUES_PER_CHUNK // max(column_count, 1), MIN_ROWS_PER_CHUNK)
    for start in range(0, row_count, chunk_size):
        yield slice(start, start + chunk_size)


def release_mapped_pages(array: object) -> None:
    """Drop the resident pages of a memory-mapped array or a view of one. Ignore other values."""
    while isinstance(array, np.ndarray) and not isinstance(array.base, mmap.mmap):
        array = array.base
    if not isinstance(array, np.memmap) or not hasattr(mmap, "MADV_DONTNEED"):
        return
    # The pages of a copy-on-write map hold changes that are not in the file.
    if array.mode != "c":
        array.base.madvise(mmap.MADV_DONTNEED)  # type: ignore[union-attr]


def stream_row_chunks(matrix: np.ndarray, working_column_count: int = 0) -> Iterator[slice]:
    """Yield row slices of `matrix`, and release its mapped pages after each.

    `working_column_count` is the width of the caller's temporary arrays, if they are wider.
    """
    column_count = max(working_column_count, matrix.shape[1])
    for rows in iter_row_chunks(len(matrix), column_count):
        yield rows
        release_mapped_pages(matrix)
