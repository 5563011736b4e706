"""Assumption A3, where a model produces the outcome: randomise the dose, and compare with DML."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch

from causalab_concepts.core.grouping import encode_labels
from causalab_concepts.data.spans import Span
from causalab_concepts.effects.api import estimate_effect
from causalab_concepts.effects.design.builder import build_design
from causalab_concepts.effects.inference.estimate import Estimate
from causalab_concepts.effects.partially_linear.score import ResidualRegression
from causalab_concepts.errors import InputError, OverlapError
from causalab_concepts.interchange.results import DoseCheck
from causalab_concepts.models.encoding.encoder import Encoder
from causalab_concepts.models.intervention.batch import InterventionBatch
from causalab_concepts.models.intervention.experiment import build_unpaired_experiment
from causalab_concepts.models.intervention.patches import Patch, build_pooled_token_patch
from causalab_concepts.models.intervention.readouts import (
    Answer,
    MetricFunction,
    build_behaviour_readout,
)
from causalab_concepts.models.model_wrapper import ModelWrapper
from causalab_concepts.models.tokenization import validate_texts
from causalab_concepts.subspace.result import Subspace


def _estimate_dose_slope(
    clean_outcomes: np.ndarray, dosed_outcomes: np.ndarray, doses: np.ndarray, texts: Sequence[str]
) -> Estimate:
    """Return the least-squares slope of each text's change in outcome on its dose."""
    text_codes = encode_labels(texts, len(texts), "texts")[0]
    design = build_design(clean_outcomes, text_codes)
    change_and_dose = design.center_columns(np.c_[dosed_outcomes - clean_outcomes, doses])
    regression = ResidualRegression.fit(change_and_dose[None], design)
    return Estimate.from_variance(
        regression.theta[0], regression.sampling_covariance[0, 0], regression.df
    )


def randomised_dose(
    model: Any,
    subspace: Subspace,
    texts: Iterable[str],
    negative_answer: Answer | None = None,
    positive_answer: Answer | None = None,
    *,
    label: str | None = None,
    metric: MetricFunction | None = None,
    spans: Sequence[Span] | None = None,
    largest_dose: float = 1,
    tokenizer: Any = None,
    max_length: int | None = None,
    allow_rejected: bool = False,
    seed: int = 0,
) -> DoseCheck:
    """Estimate one typical edit's effect on the model's behaviour, by experiment and by DML.

    Each text's pooled tokens are shifted by a dose drawn uniformly within ± `largest_dose`, and
    the change in behaviour is regressed on the dose. DML sees only the clean runs.

    Args:
        model: The model that `subspace` was fitted on.
        texts: Observed texts, at least 30.
        negative_answer, positive_answer, label, metric: The behaviour, as for `InterchangeTask`.
        largest_dose: In typical edits.

    Returns:
        The two estimates as `randomised` and `observational`, in the behaviour's units, and whether
        one `agrees` with the other.

    Examples:
        >>> prompts = [f"{text.split(',')[0]}, so I felt" for text in texts[:40]]
        >>> cc.randomised_dose(lm, praise, prompts, " sad", " happy").randomised.ci_low > 0
        True
    """
    subspace = subspace.admitted(allow_rejected)
    source = subspace.steering_site()
    unit_shift = subspace.basis @ subspace.typical_step()
    network = ModelWrapper.from_model(model, tokenizer, with_head=True)
    text_list = validate_texts(texts)
    readout = build_behaviour_readout(
        network, len(text_list), negative_answer, positive_answer, label, metric
    )
    if readout is None:
        raise InputError("A randomised dose needs answers, a classifier's `label`, or a `metric`.")
    if not largest_dose > 0:
        raise InputError(f"`largest_dose` must be positive, got {largest_dose}.")
    encoder = Encoder.like(source, network, max_length=max_length, progress=False)
    prompts = encoder.tokenize(text_list, spans)
    doses = np.random.default_rng(seed).uniform(-largest_dose, largest_dose, len(text_list))

    def build_dose_patches(batch: InterventionBatch) -> list[Patch]:
        row_doses = doses[[row.text_index for row in batch.rows]]
        shifts = torch.tensor(np.outer(row_doses, unit_shift))[:, None]
        site = source.get_editable_site()
        return [build_pooled_token_patch(batch.prompts, site, lambda clean: shifts.to(clean))]

    experiment = build_unpaired_experiment(network, readout, prompts)
    clean_outcomes, dosed_outcomes = experiment.run(build_dose_patches, 1)[:, :, 0]
    randomised = _estimate_dose_slope(clean_outcomes, dosed_outcomes, doses, text_list)
    try:
        effect = estimate_effect(
            clean_outcomes,
            encoder.encode_tokens(prompts),
            subspace,
            texts=text_list,
            learner="ridge",  # Both estimates are for a shift along this one basis.
            pair_uncertainty="none",
            seed=seed,
        )
    except OverlapError as error:
        return DoseCheck(randomised=randomised, observational=None, refusal=str(error))
    return DoseCheck(randomised=randomised, observational=effect.per_edit)
