"""Replaces the results in a directory all at once, and destroys nothing that a run did not write.

A run writes its files to `new` in a staging directory, moves the previous ones to `old`, and then
moves the new ones in. results.json moves last, so a swap is complete exactly when it has moved.
"""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock

from causalab_concepts.core.file_io import (
    compute_file_digest,
    translate_write_errors,
    write_json_atomically,
)
from causalab_concepts.errors import InputError
from causalab_concepts.pipeline.results import FORMAT

RESULTS_FILE = "results.json"
STAGING_DIRECTORY = ".staged.part"
LOCK_FILE = ".staged.lock"
# Respondents may have seen these texts, so a run that writes no new ones leaves them.
SURVEY_FILES = ("rewrites.csv", "assignment.csv", "steering_map.json", "steering_map.safetensors")


@dataclass(frozen=True)
class PreviousRun:
    """What the results.json in a directory says of the run that wrote it.

    Attributes:
        files: Those of its files that still exist.
        checksums: Each file's SHA-256 when it was written. Results of format 1 have none.
        command: The command that wrote it, if that was recorded.
        record_checksum: The checksum that results.json has now.
    """

    files: list[str] = field(default_factory=list)
    checksums: dict[str, str] | None = None
    command: str | None = None
    record_checksum: str | None = None


def _compute_record_checksum(record: Mapping[str, Any]) -> str:
    """Return the checksum of results.json, which leaves out the checksums that it holds."""
    content = {key: value for key, value in record.items() if key != "checksums"}
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def read_previous_run(directory: Path) -> PreviousRun:
    """Return the run whose results are in `directory`, or one with no files if there is none."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        record = json.loads((directory / RESULTS_FILE).read_bytes())
        if record["format"] != FORMAT:
            return PreviousRun()
        files = []
        for name in dict.fromkeys([*record["files"], *record.get("checksums", ())]):
            path = directory / name
            if path.resolve().is_relative_to(directory.resolve()) and path.is_file():
                files.append(name)
        checksum = _compute_record_checksum(record)
        return PreviousRun(files, record.get("checksums"), record.get("command"), checksum)
    return PreviousRun()


def _list_relative_files(directory: Path) -> list[str]:
    paths = [path for path in directory.rglob("*") if path.is_file()]
    return sorted(path.relative_to(directory).as_posix() for path in paths)


def _move_file(name: str, source_directory: Path, target_directory: Path) -> None:
    target = target_directory / name
    target.parent.mkdir(parents=True, exist_ok=True)
    (source_directory / name).replace(target)


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Hold a lock file inside `directory`, which is all that two machines or containers share."""
    directory.mkdir(parents=True, exist_ok=True)
    with FileLock(directory / LOCK_FILE):
        try:
            yield
        finally:
            # A waiter that has opened the unlinked file notices that, and opens a new one. Windows
            # refuses the unlink, and there filelock deletes the file on release.
            with suppress(OSError):
                (directory / LOCK_FILE).unlink()


@dataclass(frozen=True)
class OutputDirectory:
    """The directory at `path` where `command` puts its results. The run reads `inputs`."""

    path: Path
    command: str = "run"
    inputs: tuple[Path, ...] = ()

    @property
    def _new_directory(self) -> Path:
        return self.path / STAGING_DIRECTORY / "new"

    @property
    def _old_directory(self) -> Path:
        return self.path / STAGING_DIRECTORY / "old"

    def _find_reason_to_keep(self, name: str, previous: PreviousRun) -> str | None:
        """Return why the existing file `name` must not be replaced, or None if it may be."""
        path = self.path / name
        if any(source.exists() and path.samefile(source) for source in self.inputs):
            return "is an input of this study"
        if name not in previous.files:
            return "is not from an earlier run"
        if previous.command not in (None, self.command):
            return f"was written by `{previous.command}`"
        if previous.checksums is None:
            return None
        checksum = previous.record_checksum if name == RESULTS_FILE else compute_file_digest(path)
        return None if previous.checksums.get(name) == checksum else "has been edited"

    def _require_replaceable(self, names: Iterable[str], previous: PreviousRun) -> None:
        for name in (RESULTS_FILE, *names):
            if not (self.path / name).exists():
                continue
            reason = self._find_reason_to_keep(name, previous)
            if reason:
                raise InputError(
                    f"{self.path / name} {reason}, and this run could replace it. "
                    "Choose another output folder, or move that file."
                )

    def _roll_back_swap(self) -> None:
        record = json.loads((self._new_directory / RESULTS_FILE).read_bytes())
        for name in record["files"]:
            if not (self._new_directory / name).exists():
                _move_file(name, self.path, self._new_directory)
        for name in _list_relative_files(self._old_directory):
            _move_file(name, self._old_directory, self.path)

    def _move_replaced_files_to_backup(self) -> None:
        """Move the replaced files to the first unused directory `earlier-N`."""
        candidates = (self.path / f"earlier-{number}" for number in count(1))
        self._old_directory.rename(next(path for path in candidates if not path.exists()))

    def _remove_staging_directory(self) -> None:
        """Remove the staging directory, after rolling back any incomplete swap."""
        old_results = self._old_directory / RESULTS_FILE
        if self._old_directory.exists() and (self._new_directory / RESULTS_FILE).exists():
            self._roll_back_swap()
        elif old_results.exists() and b'"checksums"' not in old_results.read_bytes():
            # Format 1 does not show which of its files were edited.
            self._move_replaced_files_to_backup()
        # In this order, so that a kill leaves no swap half rolled back.
        for directory in (self._old_directory, self.path / STAGING_DIRECTORY):
            if directory.exists():
                shutil.rmtree(directory)

    @contextmanager
    def _open_staging_directory(self) -> Iterator[None]:
        """Admit one run at a time. What a killed run left is rolled back first."""
        with translate_write_errors(self.path), _lock_directory(self.path):
            self._remove_staging_directory()
            self._new_directory.mkdir(parents=True)
            try:
                yield
            finally:
                self._remove_staging_directory()

    def check_writable(self, names: Iterable[str]) -> None:
        """Refuse now, before any work, if files of these names could not be written."""
        with self._open_staging_directory():
            self._require_replaceable(names, read_previous_run(self.path))

    def replace_results(
        self, record: Mapping[str, Any], write_files: Callable[[Path], None]
    ) -> None:
        """Replace the previous results by `record`, as results.json, and what `write_files` makes.

        `write_files` is given an empty directory.
        """
        with self._open_staging_directory():
            write_files(self._new_directory)
            names = _list_relative_files(self._new_directory)
            previous = read_previous_run(self.path)
            self._require_replaceable(names, previous)
            stale_names = []
            checksums = {}
            for name in previous.files:
                if name in (RESULTS_FILE, *names):
                    continue
                if name not in SURVEY_FILES and not self._find_reason_to_keep(name, previous):
                    stale_names.append(name)
                elif previous.checksums and name in previous.checksums:
                    checksums[name] = previous.checksums[name]
            for name in names:
                checksums[name] = compute_file_digest(self._new_directory / name)
            record = {**record, "command": self.command, "files": [RESULTS_FILE, *names]}
            checksums[RESULTS_FILE] = _compute_record_checksum(record)
            write_json_atomically(
                self._new_directory / RESULTS_FILE, record | {"checksums": checksums}
            )
            self._swap_files(names, stale_names)

    def _swap_files(self, new_names: list[str], stale_names: list[str]) -> None:
        self._old_directory.mkdir()
        for name in (RESULTS_FILE, *new_names, *stale_names):
            if (self.path / name).exists():
                _move_file(name, self.path, self._old_directory)
        for name in (*new_names, RESULTS_FILE):
            _move_file(name, self._new_directory, self.path)
