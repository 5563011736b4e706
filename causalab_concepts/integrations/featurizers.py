"""Subspaces and maps as causalab's and pyvene's objects, and causalab's bases as arrays."""

from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from causalab_concepts.core.arrays import validate_matrix
from causalab_concepts.core.sites import Layer
from causalab_concepts.errors import InputError
from causalab_concepts.steering.maps import SteeringMap
from causalab_concepts.subspace.result import Subspace


def to_featurizer(subspace: Subspace, allow_rejected: bool = False) -> Any:
    """A frozen SubspaceFeaturizer for the Hydra generation of causalab.

    Args:
        subspace: Fitted at the site of the host's unit.
        allow_rejected: Go on although its verdict is `none`.

    Returns:
        What the unit's `set_featurizer` takes. It needs causalab.

    Examples:
        >>> cc.to_featurizer(praise).n_features
        1
    """
    subspace.admitted(allow_rejected)
    try:
        from causalab.methods.trained_subspace.subspace import SubspaceFeaturizer
    except ImportError as error:
        raise InputError(f"This needs the Hydra generation of causalab: {error}.") from error
    with torch.random.fork_rng(devices=[]):  # its constructor draws random numbers
        rotation = torch.tensor(subspace.basis, dtype=torch.float32)
        return SubspaceFeaturizer(rotation_subspace=rotation, trainable=False, id=subspace.method)


def to_pyvene(
    source: Subspace | SteeringMap, layer: Layer | None = None, allow_rejected: bool = False
) -> Any:
    """A pyvene intervention that swaps a subspace, or that applies a map's steps at `layer`.

    Args:
        source: The subspace or the map.
        layer: Which of a map's layers, if it has several.

    Returns:
        The `intervention` for an entry of pyvene's configuration. It needs the `pyvene` extra.

    Examples:
        >>> import pyvene
        >>> isinstance(cc.to_pyvene(praise), pyvene.Intervention)
        True
    """
    try:
        import pyvene
    except ImportError as error:
        raise InputError("This needs pyvene: install the `pyvene` extra.") from error
    if isinstance(source, SteeringMap):
        steering_map = source

        class SteeringIntervention(
            pyvene.ConstantSourceIntervention, pyvene.DistributedRepresentationIntervention
        ):
            def forward(
                self, base: Any, source: Any = None, subspaces: Any = None, **_: Any
            ) -> Any:
                return steering_map(base, layer)

        return SteeringIntervention(keep_last_dim=True)
    if layer is not None:
        raise InputError("`layer` chooses among a map's steps, and a subspace has none.")
    basis = torch.tensor(source.admitted(allow_rejected).basis, dtype=torch.float32)

    class SubspaceInterchange(pyvene.Intervention, pyvene.DistributedRepresentationIntervention):
        def forward(self, base: Any, source: Any, subspaces: Any = None, **_: Any) -> Any:
            axes = basis.to(base.device)
            projected_difference = (source - base).float() @ axes @ axes.T
            return (base.float() + projected_difference).to(base.dtype)

    return SubspaceInterchange(embed_dim=len(basis), keep_last_dim=True)


def _read_saved_bases(path: Path) -> dict[str, torch.Tensor]:
    """Return each basis in a file, or in causalab's files under a directory, by "file:key"."""
    files = [path]
    if not path.is_file():
        files = sorted(
            [*path.rglob("rotation.safetensors"), *path.rglob("featurizers.safetensors")]
        )
    bases = {}
    for file in files:
        for key, tensor in safetensors.torch.load_file(file).items():
            if key.endswith("rotation_matrix") or key.partition("[")[0] == "weight":
                bases[f"{file}:{key}"] = tensor
    return bases


def load_basis(saved: Any) -> np.ndarray:
    """The (d, k) basis in a causalab featurizer, or in a file or folder that causalab saved.

    Pass it as the `method` of `fit_subspace`. Only safetensors files are read.

    Args:
        saved: The featurizer, or the path.

    Returns:
        A (d, k) array.

    Examples:
        >>> from safetensors.numpy import save_file
        >>> save_file({"weight": praise.basis.copy()}, "rotation.safetensors")
        >>> cc.load_basis("rotation.safetensors").shape
        (768, 1)
    """
    if hasattr(saved, "featurizer"):
        return validate_matrix(saved.featurizer.rotate.weight, "The featurizer's rotation")
    path = Path(saved)
    bases_by_key = _read_saved_bases(path)
    bases = list(bases_by_key.values())
    if not bases or any(not torch.equal(bases[0], other) for other in bases[1:]):
        raise InputError(
            f"{path} must hold one basis, and it holds {len(bases)}. Name the folder or file of "
            f"one cell. {' '.join(list(bases_by_key)[:5])}"
        )
    return validate_matrix(bases[0], "The saved basis")
