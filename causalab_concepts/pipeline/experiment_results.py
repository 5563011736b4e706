"""The results of the experiments that intervene on a model's activations, or inspect them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd

from causalab_concepts.effects.analysis import Analysis
from causalab_concepts.interchange.results import Interchange
from causalab_concepts.steering.maps import SteeringMap
from causalab_concepts.steering.results import DoseResponse, TokenCoordinates


@dataclass(frozen=True)
class Experiments:
    """The results of a run's experiments. The mappings are keyed by concept.

    Attributes:
        interchange: The interchange interventions.
        paths: The scores of paths along a manifold.
        steering: The steered texts and their scores at each dose.
        steering_map: The map that steered them.
        assignment: The randomised assignment of steered texts to survey respondents.
        token_coordinates: The subspace coordinates of the tokens of some example pairs.
        vocabulary: The tokens that the concept's direction promotes.
    """

    interchange: Mapping[str, Interchange] = field(default_factory=dict)
    paths: Analysis | None = None
    steering: Mapping[str, DoseResponse] = field(default_factory=dict)
    steering_map: SteeringMap | None = None
    assignment: pd.DataFrame | None = None
    token_coordinates: Mapping[str, TokenCoordinates] = field(default_factory=dict)
    vocabulary: Analysis | None = None
