"""Files of embeddings: .npy, safetensors and Parquet."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import parquet
from safetensors import SafetensorError, safe_open

from causalab_concepts.core.arrays import convert_to_numpy
from causalab_concepts.data.normalization import normalize_name
from causalab_concepts.data.parsing.text_cells import format_cell
from causalab_concepts.errors import InputError, require_choice
from causalab_concepts.models.cache.assembler import MAX_IN_MEMORY_BYTES
from causalab_concepts.sources.precomputed import TextEmbeddings

PANDAS_INDEX_COLUMN = "__index_level_0__"


class _EmbeddingFile(NamedTuple):
    """A file's (n, d) vectors, and its columns of strings by normalized name."""

    vectors: np.ndarray
    text_columns: dict[str, list[str]]


def _read_npy(path: Path) -> _EmbeddingFile:
    return _EmbeddingFile(np.lib.format.open_memmap(path, "r"), text_columns={})


def _read_safetensors(path: Path) -> _EmbeddingFile:
    with safe_open(path, "np") as file:
        tensor_names = file.keys()
        if len(tensor_names) != 1:
            raise ValueError(f"it must hold one tensor, and it holds {len(tensor_names)}")
        name = tensor_names[0]
        if file.get_slice(name).get_dtype() == "F32" and path.stat().st_size < MAX_IN_MEMORY_BYTES:
            return _EmbeddingFile(file.get_tensor(name), text_columns={})
    with safe_open(path, "pt") as file:  # torch is slow to import, but maps files and has bfloat16
        return _EmbeddingFile(convert_to_numpy(file.get_tensor(name)), text_columns={})


def _is_string_field(field: pa.Field) -> bool:
    value_type = getattr(field.type, "value_type", field.type)
    is_string = pa.types.is_string(value_type) or pa.types.is_large_string(value_type)
    return is_string and not pa.types.is_nested(field.type)


def _read_parquet(path: Path) -> _EmbeddingFile:
    """Read vectors from one column of lists, or else from a float column for each dimension."""
    table = parquet.read_table(path)
    text_columns = {}
    candidate_fields = []
    for field in table.schema:
        name = normalize_name(field.name)
        if name == "text" or _is_string_field(field):
            text_columns[name] = [format_cell(cell) for cell in table[field.name].to_pylist()]
        if name != "text" and field.name != PANDAS_INDEX_COLUMN:
            candidate_fields.append(field)
    list_fields = [field for field in candidate_fields if pa.types.is_nested(field.type)]
    if len(list_fields) == 1:
        vectors = np.stack(table[list_fields[0].name].to_numpy())
    elif all(pa.types.is_floating(field.type) for field in candidate_fields):
        vectors = np.column_stack([table[field.name].to_numpy() for field in candidate_fields])
    else:
        raise ValueError("it needs one column of lists, or nothing but decimals beside `text`")
    return _EmbeddingFile(vectors, text_columns)


READERS = {
    ".npy": _read_npy,
    ".safetensors": _read_safetensors,
    ".parquet": _read_parquet,
    ".pq": _read_parquet,
}


def _read_embedding_file(path: Path) -> _EmbeddingFile:
    suffix = path.suffix.lower()
    require_choice("ending for a file of embeddings", suffix, READERS)
    try:
        embedding_file = READERS[suffix](path)
    except (OSError, ValueError, SafetensorError, pa.ArrowException) as error:
        raise InputError(f"Cannot read the embeddings in {path.name}: {error}.") from error
    vectors = embedding_file.vectors
    if vectors.ndim != 2 or not vectors.size or vectors.dtype.kind not in "fiu":
        raise InputError(
            f"{path.name} must hold one row of numbers for each text, and it holds {vectors.dtype} "
            f"of shape {vectors.shape}."
        )
    return embedding_file


def _match_texts_to_vectors(
    path: Path,
    vector_count: int,
    text_columns: Mapping[str, Sequence[str]],
    row_texts: Sequence[str],
    preview_indices: Collection[int],
) -> Sequence[str]:
    """Return each vector's text, for a file that has no `text` column."""
    # A column of any name that holds the table's texts decides, since its order may differ.
    required_texts = set(row_texts) - {""}
    for texts in text_columns.values():
        if required_texts.issubset(texts):
            return texts
    if vector_count == len(row_texts):
        return row_texts
    if vector_count == len(row_texts) - len(preview_indices):
        return [text for index, text in enumerate(row_texts) if index not in preview_indices]
    raise InputError(
        f"{path.name} has {vector_count:,} rows, and its table has {len(row_texts):,} "
        "that are not blank. Give one vector for each, in the table's order."
    )


def read_embeddings(
    paths: Sequence[Path], columns: Sequence[Sequence[str]], preview_indices: Collection[int] = ()
) -> list[TextEmbeddings]:
    """Read a table's vectors: one file for each of its `columns`, or files that hold texts.

    A file may omit all of the survey previews, which are at `preview_indices` of each column.
    """
    embeddings = []
    for index, path in enumerate(paths):
        vectors, text_columns = _read_embedding_file(path)
        if "text" in text_columns:
            embeddings.append(TextEmbeddings(path.name, text_columns["text"], vectors))
            continue
        if len(paths) != len(columns):
            raise InputError(
                f"This table has {len(columns)} columns of texts, so `embeddings` needs as many "
                "files, the negative side first; or a Parquet file with a `text` column."
            )
        texts = _match_texts_to_vectors(
            path, len(vectors), text_columns, columns[index], preview_indices
        )
        embeddings.append(TextEmbeddings(path.name, texts, vectors))
    return embeddings
