"""Effects that are corrected for measurement error with gold-standard labels."""

import pandas as pd
from numpy.typing import ArrayLike

from causalab_concepts.effects.analysis import Analysis, tabulate_estimates
from causalab_concepts.effects.arguments import build_labels
from causalab_concepts.effects.design.columns import TableLike
from causalab_concepts.effects.edit_effect.result import apply_labels
from causalab_concepts.effects.result import Effect


def labelled_effects(
    effect: Effect, labels: TableLike, label_probability: ArrayLike | None = None
) -> Analysis:
    """Estimate the effect of an edit that turns a negative label into a positive one.

    For each concept, `labels` is (n,): 1 positive, 0 negative, 0.5 neither, NaN not labelled. The
    labelled rows must be a random subsample, drawn with equal probabilities or with
    `label_probability`. The estimate uses all the rows.

    Args:
        effect: A fit with any learner.
        labels: One such column, or a table of them by concept.
        label_probability: (n,) each labelled row's probability of having been sampled.

    Returns:
        A row for each concept, with the estimate and its interval in the outcome's units.

    Examples:
        >>> labels = np.where(np.arange(400) < 100, good, np.nan)
        >>> round(cc.labelled_effects(effect, labels).table()["estimate"].item())
        1
    """
    directed_concepts = [name for name, subspace in effect.subspaces.items() if subspace.directed]
    gold_labels = build_labels(labels, label_probability, directed_concepts, len(effect.design))
    edits = apply_labels(effect.real_edits(), gold_labels)
    rows = []
    decomposition_rows = []
    for concept, correction in edits.label_corrections.items():
        keys = {"concept": concept, "labels": edits.build_measurement(concept).labels}
        rows.append((keys, edits.estimate_per_edit(concept)))
        decomposition_rows.append(
            {
                "concept": concept,
                "seen": edits.concept_fits[concept].vertex_effects[0].value,
                "share_of_labels_seen": correction.attenuation_factors[0],
                "effect_of_unseen_label": correction.label_slopes[0],
            }
        )
    return Analysis(
        title="Effects corrected with gold-standard labels",
        explanation=(
            "The effect of an edit that turns a negative label into a positive one. All the rows "
            "give the estimate that is attenuated by the model's measurement error, and the "
            "labelled rows correct that attenuation. Errors in the labels make the correction too "
            "small."
        ),
        rows=tabulate_estimates(rows),
        plot="intervals",
        details={"parts": pd.DataFrame(decomposition_rows)},
    )
