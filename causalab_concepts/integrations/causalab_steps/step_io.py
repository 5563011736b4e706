"""Inputs and outputs of script steps, as causalab's workflow runner passes and checks them."""

import json
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from causalab_concepts.core.arrays import validate_matrix
from causalab_concepts.core.file_io import write_bytes_atomically, write_json_atomically
from causalab_concepts.core.serialization import serialize_tensors
from causalab_concepts.effects.analysis import to_json_records
from causalab_concepts.errors import InputError, Refused, require_choice
from causalab_concepts.pipeline.results import Results
from causalab_concepts.report.html import render_report_page
from causalab_concepts.sources.precomputed import PrecomputedSource, TextEmbeddings

IDENTITY_FIELDS = ("model_key", "model_revision", "site")
RUNNER_INPUTS = ("reduction", "control")  # the runner may pass these to any step
STAGE_ONE_OUTPUTS = ("verdict", "spectrum", "diagnostics", "report")


@contextmanager
def convert_to_host_errors() -> Iterator[None]:
    """causalab's command prints its own kind of error as one line, and any other as a traceback."""
    try:
        yield
    except (InputError, Refused) as error:
        host_module = sys.modules.get("causalab.io.step_io")
        if host_module:
            raise host_module.StepError(str(error)) from error
        raise


class StepCall:
    """One call of `main(inputs, outputs)`. Tensor files must agree on their model and site.

    Attributes:
        unchecked_inputs: The inputs that came as tensors, with no header to name their model.
    """

    def __init__(
        self,
        inputs: Mapping[str, Any],
        outputs: Mapping[str, Path],
        known_inputs: Collection[str],
        known_outputs: Collection[str],
    ) -> None:
        for name in inputs:
            require_choice("input", name, [*known_inputs, *RUNNER_INPUTS])
        for name in outputs:
            require_choice("output", name, known_outputs)
        self.inputs = inputs
        self.outputs = {name: Path(path) for name, path in outputs.items()}
        self.unchecked_inputs: set[str] = set()
        self._identity: dict[str, str] = {}

    @property
    def seed(self) -> int:
        return self.inputs.get("seed", 0)

    def get_required_input(self, name: str) -> Any:
        if name not in self.inputs:
            raise InputError(f"This step needs the input {name!r}.")
        return self.inputs[name]

    def _check_identity(self, name: str, header: Mapping[str, Any]) -> None:
        for field in IDENTITY_FIELDS:
            if header.get(field) is None:
                continue
            value = str(header[field])
            expected = self._identity.setdefault(field, value)
            if value != expected:
                raise InputError(
                    f"Input {name!r} has {field} {value}, and an earlier input has {expected}. "
                    "Harvest them all from one model and site."
                )

    def _read_tensor_file(self, name: str, path: Path) -> Any:
        """Return the only tensor in the safetensors file of the input `name`."""
        try:
            with safe_open(path, "pt") as file:
                keys = list(file.keys())
                header = file.metadata() or {}
                tensor = file.get_tensor(keys[0]) if len(keys) == 1 else None
        except (OSError, SafetensorError) as error:
            raise InputError(f"Cannot read input {name!r}: {error}.") from error
        if tensor is None:
            raise InputError(
                f"Input {name!r} holds {keys}. Choose one with `slot` or `entry`, and read one "
                "position for each example."
            )
        entry_headers = json.loads(header.get("entries", "{}"))
        self._check_identity(name, header | entry_headers.get(keys[0], {}))
        return tensor

    def read_matrix(self, name: str) -> np.ndarray:
        """Return (rows, d) values. An (examples, positions, d) harvest gives its mean."""
        value = self.get_required_input(name)
        if isinstance(value, str | Path):
            value = self._read_tensor_file(name, Path(value))
        else:  # as the runner passes a `slot` or an `entry`
            self.unchecked_inputs.add(name)
        if np.ndim(value) != 3:
            return validate_matrix(value, name)
        flattened = validate_matrix(value.reshape(-1, value.shape[2]), name)
        return flattened.reshape(value.shape).mean(axis=1)

    def read_json(self, name: str, required: bool = False) -> Any:
        """Return a literal input, or the content of the JSON file that it refers to."""
        value = self.get_required_input(name) if required else self.inputs.get(name)
        return json.loads(Path(value).read_bytes()) if isinstance(value, str | Path) else value

    def read_vectors(self, name: str, texts: Sequence[str] | None = None) -> TextEmbeddings:
        """Return a harvest, keyed by its examples' `texts` or else by their numbers."""
        matrix = self.read_matrix(name)
        if texts is not None and len(texts) != len(matrix):
            raise InputError(
                f"`{name}` has {len(matrix)} examples, and there are {len(texts)} texts."
            )
        keys = texts or [f"{name} {index + 1}" for index in range(len(matrix))]
        return TextEmbeddings(f"`{name}`", keys, matrix, bool(texts))

    def build_source(self, harvests: Sequence[TextEmbeddings]) -> PrecomputedSource:
        """Return a source of activations, named after the model and site of the files read."""
        name = ", ".join(self._identity.values()) or "Harvests"
        return PrecomputedSource(name, harvests)

    def write_json(self, name: str, content: Any) -> None:
        if name in self.outputs:
            write_json_atomically(self.outputs[name], content)

    def write_tensor(self, name: str, values: np.ndarray, **header: str) -> None:
        if name in self.outputs:
            write_bytes_atomically(
                self.outputs[name],
                serialize_tensors({name: values.astype(np.float32)}, header or None),
            )

    def write_results(self, results: Results) -> None:
        """Write each output that the workflow declares."""
        (subspace,) = results.subspaces.values()
        scores = {letter: score.value for letter, score in subspace.scores.items()}
        self.write_json("verdict", {"verdict": subspace.verdict, "k": subspace.k, **scores})
        spectrum = [
            {"pc": index, "explained_variance_ratio": ratio}
            for index, ratio in enumerate(subspace.diagnostics.low_rank.spectrum)
        ]
        self.write_json("spectrum", spectrum)
        if results.effects:
            self.write_json("effects", to_json_records(results.table()))
        elif "manifold_effect" in results.analyses:
            self.write_json("effects", to_json_records(results.analyses["manifold_effect"].table()))
        self.write_json("diagnostics", results.to_dict())
        if "report" in self.outputs:
            write_bytes_atomically(self.outputs["report"], render_report_page(results).encode())
