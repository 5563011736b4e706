"""The panel estimators, by their names in a study file."""

from collections.abc import Callable

from causalab_concepts.effects.quasi_experimental.difference_in_differences import (
    difference_in_differences,
)
from causalab_concepts.effects.quasi_experimental.panel_effect import PanelEffect
from causalab_concepts.effects.quasi_experimental.synthetic_control import synthetic_control

PANEL_ESTIMATORS: dict[str, Callable[..., PanelEffect]] = {
    "synthetic_control": synthetic_control,
    "difference_in_differences": difference_in_differences,
}
