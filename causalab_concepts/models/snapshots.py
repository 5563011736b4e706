"""Locates a model's local files, without the network and without importing a model library."""

from pathlib import Path
from typing import NamedTuple


class FileSignature(NamedTuple):
    """The metadata of a file that change when it is written."""

    path: str
    size: int
    mtime_ns: int
    ctime_ns: int


def _find_hub_snapshot(name: str, revision: str | None) -> Path | None:
    """Return the directory in the hub's cache that holds `revision`, if it is downloaded."""
    from huggingface_hub import try_to_load_from_cache  # slow to import

    try:
        config_path = try_to_load_from_cache(name, "config.json", revision=revision)
    except ValueError:
        return None  # loading the model reports what is wrong with its name
    return Path(config_path).parent if isinstance(config_path, str) else None


def resolve_commit(name: str, revision: str | None) -> str | None:
    """Return the commit hash of a downloaded hub model's `revision`, or else `revision` itself."""
    if Path(name).is_dir():
        return revision
    snapshot_directory = _find_hub_snapshot(name, revision)
    return snapshot_directory.name if snapshot_directory else revision


def list_file_signatures(name: str, revision: str | None) -> list[FileSignature] | None:
    """Return the signatures of a model's files, or None if they are not in one local directory."""
    directory = Path(name) if Path(name).is_dir() else _find_hub_snapshot(name, revision)
    if directory is None or (directory / "adapter_config.json").exists():
        return None
    signatures = []
    for path in sorted(directory.rglob("*")):
        if path.is_file():
            status = path.stat()
            signatures.append(
                FileSignature(
                    str(path.absolute()), status.st_size, status.st_mtime_ns, status.st_ctime_ns
                )
            )
    return signatures
