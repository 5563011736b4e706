"""The settings, library versions and time of a run."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from platform import python_version
from typing import Any

from causalab_concepts.core.redaction import redact_config
from causalab_concepts.version import VERSION

RECORDED_LIBRARIES = (
    "nnsight",
    "numpy",
    "pandas",
    "scikit-learn",
    "scipy",
    "torch",
    "transformers",
)


@dataclass(frozen=True)
class RunMetadata:
    """The provenance of a run.

    Attributes:
        config: The resolved settings as JSON values, without the user's directories.
        versions: The version of this package, of Python and of each of `RECORDED_LIBRARIES`.
        created: When the run started, in ISO 8601 and UTC.
        notes: Sentences for the report, such as the precision in which the model ran.
        fast_paths: For each fast path that the study's model was checked for, whether it was
            `used` and, if not, the `reason`.
    """

    config: dict[str, Any] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    created: str | None = None
    notes: list[str] = field(default_factory=list)
    fast_paths: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def from_config(cls, config: dict[str, Any], notes: Iterable[str] = ()) -> RunMetadata:
        """Return the metadata of a run of `config` that starts now, in this environment."""
        versions = {"causalab-concepts": VERSION, "python": python_version()}
        for library in RECORDED_LIBRARIES:
            versions[library] = version(library)
        return cls(
            config=redact_config(config),
            versions=versions,
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            notes=list(notes),
        )
