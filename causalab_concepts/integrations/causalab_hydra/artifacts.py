"""The files that causalab's later analyses read, and ours beside them. It needs no causalab."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from pydantic import BaseModel

from causalab_concepts.core.activations import Activations
from causalab_concepts.core.file_io import write_bytes_atomically, write_json_atomically
from causalab_concepts.core.redaction import redact_config
from causalab_concepts.core.serialization import get_bundle_paths, serialize_tensors
from causalab_concepts.data.pairs import Pairs
from causalab_concepts.data.spans import Span
from causalab_concepts.errors import InputError
from causalab_concepts.manifolds.fitting import fit_manifold
from causalab_concepts.manifolds.manifold import Manifold
from causalab_concepts.subspace.result import Subspace

METHOD_KEY = "concept_method"
SUBSPACE_STEM = "concept_subspace"
RAW_FEATURES_FILE = "features/raw_features.safetensors"


class CellTexts(BaseModel):
    """The prompts behind a cell's features, and its pairs. Spans are None for the last token."""

    format_version: int = 1
    prompts: list[str]
    prompt_answers: list[str]
    prompt_spans: list[Span] | None
    prompt_labels: list[int]
    values: list[str]
    periodic: bool
    pairs: tuple[list[str], list[str]]
    pair_answers: tuple[list[str], list[str]] | None
    pair_spans: tuple[list[Span], list[Span]] | None
    pair_labels: tuple[list[int], list[int]] | None
    pair_cluster: list[str] | None
    pair_rows: list[int] | None = None
    options: dict[str, Any]

    def to_pairs(self) -> Pairs:
        cluster = None if self.pair_cluster is None else np.array(self.pair_cluster)
        pairs = Pairs.from_texts(
            *self.pairs, named=self.pair_spans, labels=self.pair_labels, cluster=cluster
        )
        return replace(pairs, rows=np.array(self.pair_rows or pairs.rows))


def write_cell(
    directory: Path, subspace: Subspace, activations: np.ndarray, texts: CellTexts
) -> np.ndarray:
    """Write a cell's files for the (N, d) activations of the prompts. Returns their features."""
    rotation = subspace.basis.astype(np.float32)
    activations = np.asarray(activations, np.float32)
    features = activations @ rotation
    variance_ratios = (features.var(axis=0) / (activations.var(axis=0).sum() or 1)).astype(
        np.float32
    )
    files = {
        "rotation.safetensors": {
            "rotation_matrix": rotation,
            "explained_variance_ratio": variance_ratios,
        },
        "features/training_features.safetensors": {"features": features},
        RAW_FEATURES_FILE: {"features": activations},
    }
    for name, tensors in files.items():
        write_bytes_atomically(directory / name, serialize_tensors(tensors))
    subspace.save(directory / SUBSPACE_STEM)
    write_json_atomically(directory / "concept_texts.json", texts.model_dump())
    return features


def write_metadata(
    directory: Path, subspace: Subspace, cell: Path, **fields: Any
) -> dict[str, Any]:
    """causalab loads a plain rotation only under the name "pca", so ours has a key of its own."""
    metadata = {
        "analysis": "subspace",
        "method": "pca",
        METHOD_KEY: subspace.method,
        "concept_cell": cell.relative_to(directory).as_posix(),
        "verdict": subspace.verdict,
        "k_features": subspace.k,
        **redact_config(fields),
    }
    write_json_atomically(directory / "metadata.json", metadata)
    return metadata


@dataclass(frozen=True)
class SavedCell:
    """The one cell, or a grid's best, of the subspace run in the folder `name`."""

    name: str
    subspace: Subspace
    activations: Activations
    texts: CellTexts
    directory: Path

    def fit_prompt_manifold(
        self, subspace: Subspace, periodic: bool, smoothing: float = 0
    ) -> Manifold:
        """The curve through the prompts' values, in this cell's subspace once it is admitted."""
        values = self.texts.values
        labels = [values[label] for label in self.texts.prompt_labels]
        return fit_manifold(
            self.activations, labels, periodic, subspace=subspace, order=values, smoothing=smoothing
        )

    def save_subspace(self, subspace: Subspace) -> None:
        subspace.save(self.directory / SUBSPACE_STEM)


def load_saved_cells(root: Path, subdirectory: str | None, target: str) -> list[SavedCell]:
    """Return the runs of our methods for `target` under `root`/subspace, or a `subdirectory`."""
    cells = []
    subspace_root = root / "subspace"
    search_root = subspace_root / (subdirectory or "")
    for path in sorted(search_root.rglob("metadata.json")):
        metadata = json.loads(path.read_bytes())
        if METHOD_KEY in metadata and path.parent.name == target:
            directory = path.parent / metadata["concept_cell"]
            subspace = Subspace.load(directory / SUBSPACE_STEM)
            activations = safetensors.numpy.load_file(directory / RAW_FEATURES_FILE)["features"]
            texts = CellTexts.model_validate_json((directory / "concept_texts.json").read_bytes())
            name = path.parent.relative_to(subspace_root).as_posix()
            tagged_activations = Activations.from_array(
                activations, subspace.source, None, texts.prompts
            )
            cells.append(SavedCell(name, subspace, tagged_activations, texts, directory))
    if not cells:
        raise InputError(
            f"There is no subspace for {target} under {search_root}. Run the subspace "
            "analysis first, with subspace.method=minimal_pair_pca."
        )
    return cells


def require_usable_subspace(directory: Path, allow_rejected: bool) -> None:
    """Apply the verdict gate to a cell that the host is about to read, if the cell is ours."""
    _, record_path = get_bundle_paths(directory / SUBSPACE_STEM)
    if not record_path.exists():
        return
    ancestors = (directory, *directory.parents)
    run_directory = next(path for path in ancestors if (path / "metadata.json").exists())
    metadata = json.loads((run_directory / "metadata.json").read_bytes())
    allow_rejected = allow_rejected or metadata.get("allow_rejected", False)
    name = f"{run_directory.name} (see {run_directory / 'report.html'})"
    Subspace.load(directory / SUBSPACE_STEM).admitted(allow_rejected, name)
