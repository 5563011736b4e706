"""Greedy continuations of prompts at several doses of a map."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from causalab_concepts.core.sites import Scope
from causalab_concepts.errors import InputError
from causalab_concepts.models.fingerprints import require_same_model
from causalab_concepts.models.generation.greedy import generate_variants
from causalab_concepts.models.model_wrapper import ModelWrapper
from causalab_concepts.models.tokenization import validate_texts
from causalab_concepts.steering.dose_variants import (
    AnchoredVariants,
    DirectVariants,
    group_continuations_by_dose,
)
from causalab_concepts.steering.dosing import require_finite_doses
from causalab_concepts.steering.maps import SteeringMap
from causalab_concepts.steering.token_calibration import calibrate_on_tokens


def generate_steered(
    model: Any,
    steering_map: SteeringMap,
    prompts: Iterable[str],
    doses: Iterable[float],
    *,
    anchored: bool = True,
    scope: Scope = "generated",
    chat_template: bool = False,
    chat_template_kwargs: Mapping[str, Any] | None = None,
    max_new_tokens: int = 32,
    repetition_penalty: float | None = None,
    tokenizer: Any = None,
) -> pd.DataFrame:
    """Continue each prompt greedily at dose 0 and at each dose. `steer_texts` also measures them.

    Args:
        model: A causal language model, by name or loaded, with its `tokenizer` if that has no name.
        steering_map: The map at a dose of 1.
        prompts: Texts to continue, or a user's messages with `chat_template`.
        doses: Strengths of the map, of either sign.
        anchored: Keep the unsteered wording except where the concept has a large effect on a
            token's score. If False, the texts are those that `steer` and `generate` give.
        scope: The tokens that the map edits, as for `steer`.
        chat_template_kwargs: As for `Encoder`; by default, those that the map was fitted with.
        repetition_penalty: As in transformers; by default, the model's own.

    Returns:
        A row for each prompt and dose, with `index`, `dose`, `prompt`, the new `text`, and whether
        the model `finished` it within `max_new_tokens`.

    Examples:
        >>> texts = cc.generate_steered(lm, cc.shift(praise), ["The meal was"], [-4, 4])
        >>> texts["dose"].tolist()
        [-4.0, 0.0, 4.0]
    """
    prompts = validate_texts(prompts)
    nonzero_doses = sorted(set(doses) - {0})
    if not prompts:
        raise InputError("`prompts` must contain at least one text, got none.")
    require_finite_doses(nonzero_doses)
    if not max_new_tokens > 0:
        raise InputError(f"`max_new_tokens` must be at least 1, got {max_new_tokens}.")
    network = ModelWrapper.from_model(model, tokenizer, with_head=True)
    require_same_model(steering_map.source, network.model)

    unit_map = calibrate_on_tokens(steering_map, network)
    variants: DirectVariants
    if anchored:
        variants = AnchoredVariants(unit_map, nonzero_doses, scope, network)
    else:
        variants = DirectVariants([dose * unit_map for dose in nonzero_doses], scope)
    config_overrides = {}
    if repetition_penalty is not None:
        config_overrides["repetition_penalty"] = repetition_penalty
    if chat_template and chat_template_kwargs is None:
        chat_template_kwargs = steering_map.source.chat_template_kwargs
    continuations_by_prompt = generate_variants(
        network,
        variants,
        prompts,
        chat_template,
        max_new_tokens,
        chat_template_kwargs,
        **config_overrides,
    )

    rows = []
    continuations_by_dose = group_continuations_by_dose(nonzero_doses, continuations_by_prompt)
    for dose, continuations in continuations_by_dose.items():
        for index, continuation in enumerate(continuations):
            rows.append(
                {
                    "index": index,
                    "dose": float(dose),
                    "prompt": prompts[index],
                    "text": continuation.text,
                    "finished": continuation.finished,
                }
            )
    return pd.DataFrame(rows).sort_values(["index", "dose"], ignore_index=True)
