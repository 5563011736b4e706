"""A test case for one configuration key, and the kinds of result that it can expect."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
import pandas as pd


class MissingValueError(LookupError):
    """A run's output has nothing at the selected path."""


def _select_child(node, key):
    if isinstance(node, dict | list) and key == "#":
        return len(node)
    if isinstance(node, dict):
        matches = [name for name in node if fnmatchcase(name, key)]
        if len(matches) == 1:
            return node[matches[0]]
    elif isinstance(node, list):
        if not key.isdigit():
            return [_select_child(row, key) for row in node]
        if int(key) < len(node):
            return node[int(key)]
    raise MissingValueError(key)


@dataclass(frozen=True)
class RunOutput:
    """The directory that a run wrote, or the message with which a gate refused it."""

    directory: Path | None = None
    refusal: str | None = None

    def read_results(self):
        """Return results.json without the echo of the settings and the fields that always vary."""
        results = json.loads((self.directory / "results.json").read_text())
        for key in ("config", "created", "checksums"):
            results.pop(key, None)
        return results

    def select(self, selector):
        """Return the value that `selector` denotes.

        A selector is a function of this object, `file.csv:column`, or a dotted path in
        results.json. In a path, a key may be a glob pattern with one match, a key after a list
        selects a column, and `#` is a length.
        """
        if self.refusal:
            raise MissingValueError(self.refusal)
        if callable(selector):
            return selector(self)
        file_name, _, path = selector.rpartition(":")
        if not file_name:
            node = self.read_results()
        elif (self.directory / file_name).exists():
            node = pd.read_csv(self.directory / file_name).to_dict("records")
        else:
            raise MissingValueError(file_name)
        for key in path.split("."):
            node = _select_child(node, key)
        return node

    def read_title(self):
        return re.search("<h1>(.*?)</h1>", (self.directory / "report.html").read_text())[1]

    def list_archive_files(self):
        names = []
        for path in self.directory.glob("paper/*.zip"):
            with ZipFile(path) as archive:
                names += archive.namelist()
        return names

    def has_cache(self):
        return (self.directory / "cache").exists()

    def read_snapshot(self):
        """Return everything that the run computed and wrote, without its timings."""
        if self.refusal:
            return self.refusal
        results = re.sub(r'"seconds": [^,}]+', "", json.dumps(self.read_results()))
        contents = []
        for pattern in ("*.csv", "steering_map.safetensors", "paper/figures/*.svg"):
            contents += [path.read_bytes() for path in sorted(self.directory.glob(pattern))]
        return results, contents, self.list_archive_files(), self.read_title(), self.has_cache()


Selector = str | Callable[[RunOutput], Any]


def flatten_values(node):
    """Return the scalars of nested sequences and arrays as one list."""
    if not isinstance(node, list | tuple | np.ndarray | pd.Series):
        return [node]
    values = []
    for child in node:
        values += flatten_values(child)
    return values


@dataclass(frozen=True)
class Equals:
    """The selected value is a constant."""

    selector: Selector
    value: Any

    def compute_expected(self, baseline):
        return self.value


@dataclass(frozen=True)
class FromInputs:
    """The selected value is what `compute()` derives from the input files, by other code."""

    selector: Selector
    compute: Callable[[], Any]

    def compute_expected(self, baseline):
        return self.compute()


class MatchesApi(FromInputs):
    """The selected value is what `compute()` gets from a Python call with the same argument."""


@dataclass(frozen=True)
class FromBaseline:
    """The selected value is `transform` of the same value in the run without the key."""

    selector: Selector
    transform: Callable[[Any], Any]

    def compute_expected(self, baseline):
        return self.transform(baseline.select(self.selector))


@dataclass(frozen=True)
class Raises:
    """The run is refused, with a message that matches `pattern`."""

    pattern: str


class ReachesCall(Raises):
    """The key changes no result, so a stub of the function that receives it raises `pattern`."""


@dataclass(frozen=True)
class Case:
    """A `value` for a key, what must result, and the `base` overrides that the key needs.

    Unless it `Raises`, a case must also change the output. With no `expectation`, that is all.
    """

    value: Any
    expectation: Equals | FromInputs | FromBaseline | Raises | None = None
    base: dict[str, Any] = field(default_factory=dict)


def add_base(base, cases):
    """Return `cases` with the overrides `base` applied before their own."""
    return {key: replace(case, base=base | case.base) for key, case in cases.items()}


def nest_cases(section, cases, base=None):
    """Return `cases` with their keys, and the keys of their bases, moved under `section`."""
    nested = {}
    for key, case in cases.items():
        case_base = {f"{section}.{name}": value for name, value in case.base.items()}
        nested[f"{section}.{key}"] = replace(case, base=case_base)
    return add_base(base or {}, nested)
