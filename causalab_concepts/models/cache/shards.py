"""Activations on disk, in shards that are written atomically and verified when read."""

import json
import os
import zlib
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open

from causalab_concepts.core.file_io import translate_write_errors, write_bytes_atomically
from causalab_concepts.core.serialization import serialize_tensors
from causalab_concepts.models.cache.encoded_chunk import EncodedChunk
from causalab_concepts.models.cache.keys import digest_bytes

FORMAT_VERSION = 1
MAX_RECOMPUTATION_ERROR = 1e-4  # relative, between a stored vector and a fresh one


class _Shard(NamedTuple):
    """A shard's content. `is_unhooked` says that its writer excluded steered activations."""

    keys: list[bytes]
    chunk: EncodedChunk
    is_unhooked: bool


def _compute_checksum(tensors: Mapping[str, np.ndarray]) -> str:
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(np.ascontiguousarray(tensors[name]).data, checksum)
    return str(checksum)


def _read_shard(path: Path, requested_keys: Container[bytes]) -> _Shard | None:
    """Return the shard at `path`, or None if it is corrupt or has none of `requested_keys`."""
    try:
        with safe_open(path, "np") as file:
            keys = file.get_tensor("keys").view("V16").tolist()
            if not any(key in requested_keys for key in keys):
                return None
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            header = file.metadata() or {}
        if header.get("crc32") != _compute_checksum(tensors):
            return None
        return _Shard(keys, EncodedChunk.from_tensors(tensors), "unhooked" in header)
    except OSError, ValueError, KeyError, SafetensorError:
        return None


class ActivationCache:
    """One `directory` of shards. A shard's modification time is when it was last used."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    @classmethod
    def from_identity(cls, root: Path, identity: Mapping[str, Any]) -> ActivationCache:
        """Return the cache under `root` for one model, precision, site and pooling."""
        serialized = json.dumps({"format_version": FORMAT_VERSION, **identity}, sort_keys=True)
        return cls(root / digest_bytes(serialized.encode()).hex())

    def write_shard(self, keys: Sequence[bytes], chunk: EncodedChunk) -> None:
        """Store `chunk`, whose rows have the cache keys `keys`, as one file."""
        joined_keys = b"".join(keys)
        tensors = {"keys": np.frombuffer(joined_keys, np.uint8), **chunk.to_tensors()}
        header = {
            "format_version": str(FORMAT_VERSION),
            "crc32": _compute_checksum(tensors),
            "unhooked": "1",
        }
        path = self.directory / f"{digest_bytes(joined_keys).hex()}.safetensors"
        with translate_write_errors(self.directory):
            write_bytes_atomically(path, serialize_tensors(tensors, header))

    def find_chunks(
        self, keys: Sequence[bytes], recompute: Callable[[int], np.ndarray] | None = None
    ) -> Iterator[tuple[np.ndarray, EncodedChunk]]:
        """Yield, for each shard, the indices of the `keys` that it holds, and their activations.

        A corrupt shard counts as absent. One that is not marked `unhooked` may hold steered
        activations. It is used only if its longest requested input has the vector that `recompute`
        returns for that input's index.
        """
        pending_indices = {key: index for index, key in enumerate(keys)}
        for path in sorted(self.directory.glob("*.safetensors")):
            shard = _read_shard(path, pending_indices)
            if shard is None:
                continue
            rows = [row for row, key in enumerate(shard.keys) if key in pending_indices]
            if not shard.is_unhooked:
                if recompute is None:
                    continue
                longest_row = rows[shard.chunk.token_counts[rows].argmax()]
                expected = recompute(pending_indices[shard.keys[longest_row]])
                error = np.linalg.norm(shard.chunk.values[longest_row] - expected)
                if error > MAX_RECOMPUTATION_ERROR * np.linalg.norm(expected):
                    continue
            with suppress(OSError):  # a shared cache may be read-only
                os.utime(path)
            indices = np.array([pending_indices.pop(shard.keys[row]) for row in rows])
            yield indices, shard.chunk.select_rows(np.array(rows))
