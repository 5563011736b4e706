"""The bundle format: a safetensors file, and a versioned JSON record that holds its checksum."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from causalab_concepts.core.file_io import replace_atomically, write_json_atomically
from causalab_concepts.errors import InputError


class BundlePaths(NamedTuple):
    tensor_path: Path
    record_path: Path


def serialize_tensors(
    tensors: Mapping[str, np.ndarray], header: dict[str, str] | None = None
) -> bytes:
    """Return the content of a safetensors file that has `header` as its metadata."""
    # safetensors writes non-contiguous arrays incorrectly.
    contiguous_tensors = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
    return safetensors.numpy.save(contiguous_tensors, metadata=header)


def get_bundle_paths(path: str | Path) -> BundlePaths:
    """Return the paths of a bundle's two files. `path` may have either suffix, or none."""
    stem = str(path).removesuffix(".safetensors").removesuffix(".json")
    return BundlePaths(Path(f"{stem}.safetensors"), Path(f"{stem}.json"))


def _get_format_name(kind: str) -> str:
    return f"causalab-concepts/{kind}"


def save_bundle(
    path: str | Path,
    kind: str,
    version: int,
    tensors: Mapping[str, np.ndarray],
    record: Mapping[str, Any],
) -> Path:
    """Write `<path>.safetensors` and `<path>.json`, and return the path of the former."""
    tensor_path, record_path = get_bundle_paths(path)
    content = serialize_tensors(tensors)
    header = {
        "format": _get_format_name(kind),
        "format_version": version,
        "sha256": hashlib.sha256(content).hexdigest(),
    }
    with replace_atomically(tensor_path) as temporary_path:
        temporary_path.write_bytes(content)
        write_json_atomically(record_path, {**header, **record})
    return tensor_path


def load_bundle(
    path: str | Path, kind: str, max_version: int
) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Return the tensors and record that `save_bundle` wrote, in a format up to `max_version`."""
    tensor_path, record_path = get_bundle_paths(path)
    try:
        record = json.loads(record_path.read_bytes())
        content = tensor_path.read_bytes()
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot read the {kind} at {path}: {error}. "
            f"It needs both {tensor_path.name} and {record_path.name}."
        ) from error
    if not isinstance(record, dict) or record.pop("format", None) != _get_format_name(kind):
        raise InputError(f"{record_path} is not a {kind} saved by causalab-concepts.")
    version = record.pop("format_version", None)
    if version not in range(1, max_version + 1):
        raise InputError(
            f"{record_path} has format version {version}, and this release reads up to "
            f"version {max_version}. Upgrade causalab-concepts."
        )
    expected_digest = record.pop("sha256", None)
    if hashlib.sha256(content).hexdigest() != expected_digest:
        raise InputError(
            f"{tensor_path} is damaged or does not belong to {record_path.name}. "
            "Restore both files from one copy."
        )
    return safetensors.numpy.load(content), record
