"""Independent random streams from one seed, so that no diagnostic changes another's draws."""

from enum import IntEnum

import numpy as np


class RandomStream(IntEnum):
    """Changing a value changes the results for every seed."""

    SPLIT_HALVES = 1
    NULL_GROUPS = 2
    SIGN_FLIPS = 3
    CURVATURE = 4
    STORED_PAIRS = 5
    WORDING_FOLDS = 6


def create_stream_rng(seed: int, stream: RandomStream) -> np.random.Generator:
    return np.random.default_rng([seed, stream.value])
