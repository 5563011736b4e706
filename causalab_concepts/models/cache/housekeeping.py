"""Lists and trims a cache. A file counts only if its content shows that a cache wrote it."""

import json
import re
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

import pandas as pd
from safetensors import SafetensorError, safe_open

from causalab_concepts.errors import InputError
from causalab_concepts.models.cache.keys import digest_json

SHARD_NAME_PATTERN = re.compile(r"[0-9a-f]{32}/[0-9a-f]{32}\.safetensors")
RECORD_NAME_PATTERN = re.compile(r"records/[0-9a-f]{32}\.json")
SHARD_TENSORS = {"keys", "values", "tokens", "truncated"}


def _is_shard(path: Path) -> bool:
    with safe_open(path, "np") as file:
        return set(file.keys()) == SHARD_TENSORS and "crc32" in (file.metadata() or {})


def _is_record(path: Path) -> bool:
    record = json.loads(path.read_bytes())
    return record["checksum"] == digest_json(record["entries"])


def _is_cache_file(path: Path, directory: Path) -> bool:
    """Return whether `path` has both the name and the content of a file of the cache."""
    if path.parent.is_symlink():
        return False
    name = path.relative_to(directory).as_posix()
    with suppress(OSError, ValueError, KeyError, TypeError, SafetensorError):
        if SHARD_NAME_PATTERN.fullmatch(name):
            return _is_shard(path)
        if RECORD_NAME_PATTERN.fullmatch(name):
            return _is_record(path)
    return False


def _list_cache_files(directory: Path) -> pd.DataFrame:
    """Return a row for each file of the cache in `directory`, the most recently used first."""
    if not directory.is_dir():
        raise InputError(
            f"{directory} is not a directory. A run's cache is `cache` in its results."
        )
    rows = []
    for path in directory.glob("*/*"):
        if _is_cache_file(path, directory):
            with suppress(FileNotFoundError):  # another process may be trimming too
                status = path.stat()
                rows.append((path, path.parent.name, status.st_size / 1e6, status.st_mtime))
    table = pd.DataFrame(rows, columns=["path", "part", "megabytes", "last_used"])
    table["last_used"] = pd.to_datetime(table["last_used"].map(datetime.fromtimestamp))
    return table.sort_values("last_used", ascending=False)


def cache_contents(folder: str | Path) -> pd.DataFrame:
    """Return a summary of a cache of activations.

    Args:
        folder: An `Encoder`'s `cache`, or `cache` in a run's results.

    Returns:
        A row for each `part`, which is one model at one site and pooling, with its number of
        `files`, its `megabytes`, and when it was `last_used`. The part `records` lets a study run
        again without its model.

    Examples:
        >>> _ = cc.Encoder(lm, cache="cache").encode(["The meal was good."])
        >>> cc.cache_contents("cache")["files"].tolist()
        [1]
    """
    files = _list_cache_files(Path(folder))
    return files.groupby("part", sort=False, as_index=False).agg(
        files=("path", "size"),
        megabytes=("megabytes", "sum"),
        last_used=("last_used", "max"),
    )


def trim_cache(
    folder: str | Path, megabytes: float | None = None, days: float | None = None
) -> float:
    """Delete the least recently used activations. A later run computes them again.

    Args:
        folder: As for `cache_contents`.
        megabytes: Keep at most this much.
        days: Keep only what was used within this many days.

    Returns:
        The megabytes that were freed.

    Examples:
        >>> _ = cc.Encoder(lm, cache="cache").encode(["The meal was good."])
        >>> cc.trim_cache("cache", days=30), cc.trim_cache("cache", megabytes=0) > 0
        (0.0, True)
    """
    if megabytes is None and days is None:
        raise InputError("Give the `megabytes` or the `days` to keep.")
    for name, limit in (("megabytes", megabytes), ("days", days)):
        if limit is not None and not 0 <= limit < float("inf"):
            raise InputError(f"`{name}` must be a finite number of at least 0, got {limit}.")
    files = _list_cache_files(Path(folder))
    max_megabytes = float("inf") if megabytes is None else megabytes
    is_evicted = files["megabytes"].cumsum() > max_megabytes
    if days is not None:
        idle_days = (datetime.now() - files["last_used"]) / timedelta(days=1)
        is_evicted |= idle_days > days
    for path in files["path"][is_evicted]:
        path.unlink(missing_ok=True)
        with suppress(OSError):  # the directory is not empty yet
            path.parent.rmdir()
    return float(files["megabytes"][is_evicted].sum())
