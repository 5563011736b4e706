"""The maps that can be built from a name and a subspace. Validating a study needs no model."""

from typing import Literal, get_args

ErasureMapName = Literal["ablate", "ablate_every_layer", "leace"]
MapName = Literal["anchored", "adaptive", "shift", ErasureMapName]
ERASURE_MAP_NAMES = get_args(ErasureMapName)
