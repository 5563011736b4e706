"""Atomic file writes, and file checksums."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from causalab_concepts.errors import InputError


@contextmanager
def translate_write_errors(directory: Path | str) -> Iterator[None]:
    """Raise an OSError of the block, such as a full disk, as an InputError with a remedy."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write to {directory}: {error.strerror or error}. Earlier results and cached "
            "activations are intact. Free disk space or choose another directory, and run again."
        ) from error


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which is renamed to `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{uuid4().hex}.part")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_bytes_atomically(path: Path, content: bytes) -> None:
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def write_json_atomically(path: Path, content: object) -> None:
    """Write `content` as indented UTF-8 JSON. A NaN or an infinity raises ValueError."""
    text = json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False)
    write_bytes_atomically(path, text.encode())


def compute_file_digest(path: Path) -> str:
    """Return the SHA-256 digest of the file at `path`, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
