"""The checks of Stage 2's inputs that need no activations, and so run before a model loads."""

from collections.abc import Collection, Sequence
from importlib.util import find_spec

from causalab_concepts.core.grouping import encode_labels
from causalab_concepts.data.observations import Observations, read_observations
from causalab_concepts.data.tables import describe_dropped_rows
from causalab_concepts.effects.edit_effect.label_correction import require_enough_labels
from causalab_concepts.effects.options import Options
from causalab_concepts.effects.quasi_experimental.panel_estimators import PANEL_ESTIMATORS
from causalab_concepts.effects.robustness.moderators import validate_moderator
from causalab_concepts.effects.robustness.subgroups import encode_subgroups
from causalab_concepts.effects.sample import build_design_for_options
from causalab_concepts.errors import InputError, prefix_input_errors
from causalab_concepts.pipeline.estimation import build_design_arguments, build_panel_arguments
from causalab_concepts.pipeline.settings import SensitivityConfig, StageTwoConfig
from causalab_concepts.subspace.registry import validate_method_options


def _check_outcome_design(
    observations: Observations, config: StageTwoConfig, sensitivity_learners: Sequence[str]
) -> None:
    """Raise `InputError` if an analysis in `config` cannot run on the rows of one outcome."""
    text_codes = encode_labels(observations.texts, len(observations.texts), "texts")[0]
    main_options = config.effect.build_estimator_options()
    design_arguments = build_design_arguments(observations)
    design = build_design_for_options(
        observations.outcome, text_codes, main_options, **design_arguments
    )
    sensitivity_options = [Options.of({"learner": learner}) for learner in sensitivity_learners]
    for options in [main_options, *sensitivity_options]:
        options.build_learner().check(design)
    if observations.subgroup is not None:
        encode_subgroups(design, observations.subgroup)
    for name, values in observations.moderators.items():
        validate_moderator(design, values, name)
    for concept, labels in observations.labels.sides.items():
        require_enough_labels(labels, concept)
    if config.panel:
        for estimator_name in config.panel.estimators:
            # Without covariates or activations the fit is cheap, and it validates the panel.
            panel_arguments = build_panel_arguments(observations, config.panel)
            panel_arguments["covariates"] = None
            PANEL_ESTIMATORS[estimator_name](**panel_arguments)


def read_validated_observations(config: StageTwoConfig, concepts: Collection[str]) -> Observations:
    """Return the table of `config.data`. Raise `InputError` if any part of Stage 2 rejects it."""
    assert config.data
    sensitivity = config.sensitivity or SensitivityConfig()
    for method in sensitivity.methods:
        validate_method_options(method, {})
    if sensitivity.confounding and not find_spec("doubleml"):
        raise InputError("`sensitivity.confounding` needs DoubleML: install the `doubleml` extra.")
    panel_columns = (config.panel.unit, config.panel.time) if config.panel else ()
    observations = read_observations(config.data, panel_columns, concepts)
    scales = config.effect.build_estimator_options().resolve_scales(concepts)
    observations.labels.reject_explicit_scales(scales)
    for outcome in observations.outcomes:
        error_prefix = f"{observations.table.name}{describe_dropped_rows(observations.dropped)}"
        if observations.outcomes.shape[1] > 1:
            error_prefix += f", outcome {outcome}"
        with prefix_input_errors(error_prefix):
            outcome_observations, _ = observations.select_outcome(outcome)
            _check_outcome_design(outcome_observations, config, sensitivity.learners)
    return observations
