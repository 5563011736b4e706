"""Optional files of a model. A failed hub request is never taken for an absent file."""

from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

import huggingface_hub
from huggingface_hub.errors import CachedRepoTreeNotFoundError, HfHubHTTPError

from causalab_concepts.errors import InputError
from causalab_concepts.models.snapshots import resolve_commit


class HubUnavailableError(InputError):
    """Neither the hub nor its local cache says whether a file exists."""


def _get_absence_marker_path(name: str, commit: str, filename: str) -> Path:
    """Return the path of the empty file that records that `filename` does not exist.

    huggingface_hub caches a 404 from the hub itself, but not one from a mirror.
    """
    assets_directory = Path(huggingface_hub.constants.HF_ASSETS_CACHE)
    return assets_directory / "causalab-concepts" / "absent" / name / commit / filename


def _is_known_absent(name: str, commit: str, filename: str) -> bool:
    cached = huggingface_hub.try_to_load_from_cache(name, filename, revision=commit)
    if cached is not None:
        return cached is huggingface_hub._CACHED_NO_EXIST
    if _get_absence_marker_path(name, commit, filename).exists():
        return True
    try:
        repository_files = huggingface_hub.get_cached_repo_tree(name, revision=commit)
    except CachedRepoTreeNotFoundError:
        return False
    return all(file.path != filename for file in repository_files)


def _is_not_found(error: BaseException | None) -> bool:
    return isinstance(error, HfHubHTTPError) and error.response.status_code == HTTPStatus.NOT_FOUND


def find_model_file(name: str | Path, filename: str, revision: str | None) -> Path | None:
    """Return the local path of `filename` in a model directory or hub repository, if it exists.

    Load the model's configuration first, so that `revision` resolves to the commit of its weights.
    """
    if Path(filename).is_absolute() or ".." in Path(filename).parts:
        raise InputError(f"{name} refers to {filename!r}, which is outside the model's directory.")
    if Path(name).is_dir():
        path = Path(name, filename)
        return path if path.is_file() else None
    name = str(name)
    commit = resolve_commit(name, revision)
    if commit and _is_known_absent(name, commit, filename):
        return None
    try:
        return Path(huggingface_hub.hf_hub_download(name, filename, revision=commit))
    except (OSError, HfHubHTTPError) as error:
        cause = error.__cause__ or error
        if not (_is_not_found(error) or _is_not_found(cause)):
            raise HubUnavailableError(
                f"Cannot tell whether {name} has {filename}, which changes its activations: "
                f"{str(cause).strip().partition('\n')[0]}. Run once when the hub is reachable, or "
                "give a directory that holds the whole model."
            ) from error
    if commit:
        marker = _get_absence_marker_path(name, commit, filename)
        with suppress(OSError):  # a shared cache may be read-only
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()
    return None


def prefetch_model_files(name: str | Path, filenames: list[str], revision: str | None) -> None:
    """Download files that transformers would skip silently if its own request for them failed."""
    if huggingface_hub.is_offline_mode():
        return  # transformers requested them when it downloaded the model
    if resolve_commit(str(name), revision) is None:
        return  # a directory, or a name that is not a downloaded model
    for filename in filenames:
        find_model_file(name, filename, revision)
