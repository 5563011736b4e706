"""The file formats of a steering map: our safetensors bundle, and llama.cpp's control vector."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from causalab_concepts.core.file_io import replace_atomically
from causalab_concepts.core.serialization import load_bundle, save_bundle
from causalab_concepts.core.sites import RESIDUAL_STREAM, Layer
from causalab_concepts.errors import InputError
from causalab_concepts.steering.steps import Coefficients, Provenance, Step, compute_displacement

BUNDLE_KIND = "map"
FORMAT_VERSION = 2
GATE_SIGNS_KEY = "ways"  # Absent from format 1, which has no gated steps.


def save_steps(steps: Sequence[Step], path: str | Path) -> Path:
    """Write `<path>.safetensors` and `<path>.json`, and return the path that `load_steps` takes."""
    tensors = {}
    for index, step in enumerate(steps):
        for name, array in step.arrays.items():
            if array is not None:
                tensors[f"{index}/{name}"] = array
    metadata = {
        "steps": [step.provenance.model_dump(mode="json") for step in steps],
        GATE_SIGNS_KEY: [step.gate_sign for step in steps],
    }
    return save_bundle(path, BUNDLE_KIND, FORMAT_VERSION, tensors, metadata)


def load_steps(path: str | Path) -> tuple[Step, ...]:
    """Return the steps that `save_steps` wrote, in any released format."""
    tensors, metadata = load_bundle(path, BUNDLE_KIND, FORMAT_VERSION)
    steps = []
    try:
        for index, provenance in enumerate(metadata["steps"]):
            step = Step(
                basis=tensors.get(f"{index}/basis"),
                slope=tensors.get(f"{index}/slope"),
                offset=tensors[f"{index}/offset"],
                provenance=Provenance.model_validate(provenance),
                dual_basis=tensors.get(f"{index}/reader"),
                gate_sign=metadata[GATE_SIGNS_KEY][index] if GATE_SIGNS_KEY in metadata else 0,
            )
            steps.append(step)
    except (KeyError, IndexError, ValidationError) as error:
        raise InputError(f"The map at {path} is damaged: {error}") from error
    return tuple(steps)


def write_control_vector(steps: Sequence[Step], model_name: str, path: Path) -> Path:
    """Write the constant displacements of `steps` as a GGUF file, and return `path`."""
    import gguf  # slow to import

    vectors_by_layer = _sum_constant_displacements(steps)
    with replace_atomically(path) as temporary_path:
        writer = gguf.GGUFWriter(temporary_path, "controlvector")
        writer.add_string("controlvector.model_hint", model_name)
        writer.add_uint32("controlvector.layer_count", len(vectors_by_layer))
        for layer, vector in vectors_by_layer.items():
            writer.add_tensor(f"direction.{layer}", vector.astype(np.float32))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
    return path


def _sum_constant_displacements(steps: Sequence[Step]) -> dict[Layer, np.ndarray]:
    """Return the (d,) vector that `steps` add at each layer, if llama.cpp can apply them all."""
    vectors_by_layer: dict[Layer, np.ndarray] = {}
    for step in steps:
        if step.slope is not None and step.slope.any():
            raise InputError(
                "A control vector adds a constant, and this map depends on the state. Export "
                "`shift` or `activation_addition`."
            )
        layer = step.site.layer
        if step.site.component != RESIDUAL_STREAM or layer in (-1, 0, "last"):
            raise InputError(
                "llama.cpp adds a vector to the output of a block from 1 on, and this map "
                f"acts at {step.site}. Fit it on the residual stream of such a block."
            )
        displacement = compute_displacement(None, Coefficients(step.basis, None, step.offset))
        vectors_by_layer[layer] = vectors_by_layer.get(layer, 0) + displacement
    return vectors_by_layer
