"""Power analysis: what a larger study could detect, from a pilot's standard errors."""

from dataclasses import replace

import numpy as np
import pandas as pd

from causalab_concepts.effects.analysis import Analysis
from causalab_concepts.effects.design.design import MIN_ROWS
from causalab_concepts.effects.power import TARGET_POWER, StudySize, fit_power_model
from causalab_concepts.effects.result import Effect
from causalab_concepts.errors import InputError

MIN_PLANNED_PAIRS = 10
EXTRA_LABEL_COUNT = 200
PLANNED_SCENARIO = "as planned"


def _validate_plan_arguments(
    pilot: Effect, texts: int | None, pairs: int | None, labels: int | None, effect: float | None
) -> None:
    if texts is not None and texts < MIN_ROWS:
        raise InputError(f"`texts` must be at least {MIN_ROWS}, got {texts}.")
    if pairs is not None and pairs < MIN_PLANNED_PAIRS:
        raise InputError(f"`pairs` must be at least {MIN_PLANNED_PAIRS}, got {pairs}.")
    if labels and labels < MIN_ROWS:
        raise InputError(f"`labels` must be 0, or at least {MIN_ROWS}, got {labels}.")
    if labels and not pilot.edit_effects:
        raise InputError(
            f"`labels` must be 0 unless the pilot was fitted by the default learner, got {labels}."
        )
    if effect is not None and not np.isfinite(effect):
        raise InputError(f"`effect` must be a finite number, got {effect}.")


def _build_scenarios(planned: StudySize, can_use_labels: bool) -> dict[str, StudySize]:
    """Return the planned study and larger ones, by their names in the `study` column."""
    scenarios = {
        PLANNED_SCENARIO: planned,
        "twice the texts": replace(planned, texts=2 * planned.texts),
        "twice the pairs": replace(planned, pairs=2 * planned.pairs),
    }
    extra_labels = min(EXTRA_LABEL_COUNT, planned.texts - planned.labels)
    if can_use_labels and extra_labels > 0:
        label_count = planned.labels + extra_labels
        scenarios[f"{extra_labels} more labels"] = replace(planned, labels=label_count)
    return scenarios


def plan(
    pilot: Effect,
    texts: int | None = None,
    pairs: int | None = None,
    labels: int | None = None,
    effect: float | None = None,
) -> Analysis:
    """Estimate the minimum detectable effect per edit at 80% power, and what would reduce it.

    Args:
        pilot: A fit to some of the texts, with the planned design. New rows are assumed to come in
            new clusters of the same sizes.
        texts, pairs, labels: The planned numbers of each; by default, the pilot's.
        effect: The effect at which to give the power and the interval's width. By default, it is
            the minimum detectable effect of the planned study.

    Returns:
        A row for each concept and each of several larger studies, with the `smallest_effect` and
        the `interval_width` in the outcome's units, and the `power` from 0 to 1.

    Examples:
        >>> sizes = cc.plan(effect, texts=1000).table().set_index("study")["smallest_effect"]
        >>> bool(sizes["twice the texts"] < sizes["as planned"])
        True
    """
    _validate_plan_arguments(pilot, texts, pairs, labels, effect)
    rows = []
    sentences = []
    for concept in pilot.concepts:
        model = fit_power_model(pilot, concept)
        planned = StudySize(
            texts=texts or model.pilot_size.texts,
            pairs=pairs or model.pilot_size.pairs,
            labels=model.pilot_size.labels if labels is None else labels,
        )
        scenarios = _build_scenarios(planned, can_use_labels=bool(model.label_variance))
        detectable_effects = {
            name: model.find_minimum_detectable_effect(size) for name, size in scenarios.items()
        }
        assumed_effect = detectable_effects[PLANNED_SCENARIO] if effect is None else effect
        widths = {}
        for name, size in scenarios.items():
            widths[name] = model.compute_interval_width(size, assumed_effect)
            rows.append(
                {
                    "concept": concept,
                    "study": name,
                    "texts": size.texts,
                    "pairs": size.pairs,
                    "labels": size.labels,
                    "smallest_effect": detectable_effects[name],
                    "effect": assumed_effect,
                    "power": model.compute_power(size, assumed_effect),
                    "interval_width": widths[name],
                }
            )
        most_powerful = min(scenarios, key=detectable_effects.__getitem__)
        most_precise = min(scenarios, key=widths.__getitem__)
        sentences.append(
            f"For {concept}, an effect of {detectable_effects[PLANNED_SCENARIO]:.2g} can be "
            f"detected. Power gains most from {most_powerful}, and the interval from "
            f"{most_precise}."
        )
    sentences.append(
        f"The minimum detectable effect is for {TARGET_POWER:.0%} power at the 5% significance "
        "level. A concept that is not marked as graded is assumed to be binary, which needs the "
        "larger study."
    )
    return Analysis(
        title="What a study could detect",
        explanation=" ".join(sentences),
        rows=pd.DataFrame(rows).replace(np.inf, np.nan),
    )
