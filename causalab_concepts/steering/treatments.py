"""Synthetic treatments (§5.3): texts that are generated and evaluated at a schedule of doses."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd

from causalab_concepts.core.model_identity import ModelIdentity
from causalab_concepts.core.progress import create_progress_bar
from causalab_concepts.core.sites import Scope
from causalab_concepts.errors import InputError, require_choice
from causalab_concepts.models.chat import render_chat_frame
from causalab_concepts.models.encoding.encoder import Encoder
from causalab_concepts.models.fingerprints import require_same_model
from causalab_concepts.models.generation.continuations import Continuation
from causalab_concepts.models.generation.greedy import (
    estimate_rewrite_token_limit,
    generate_variants,
)
from causalab_concepts.models.model_wrapper import ModelWrapper
from causalab_concepts.models.scoring import Scorer
from causalab_concepts.models.tokenization import validate_texts
from causalab_concepts.steering.adaptive import adaptive
from causalab_concepts.steering.closed_form import shift
from causalab_concepts.steering.dose_variants import (
    AnchoredVariants,
    DirectVariants,
    group_continuations_by_dose,
)
from causalab_concepts.steering.dosing import (
    Dosing,
    LinearDosing,
    build_automatic_dose_schedule,
    require_finite_doses,
)
from causalab_concepts.steering.erasure import ablate, leace
from causalab_concepts.steering.map_names import MapName
from causalab_concepts.steering.maps import SteeringMap
from causalab_concepts.steering.results import DoseResponse
from causalab_concepts.steering.text_evaluation import TextEvaluator, TextScorer
from causalab_concepts.steering.token_calibration import calibrate_on_tokens, get_calibration_texts
from causalab_concepts.subspace.result import Subspace

DEFAULT_REWRITE_INSTRUCTION = (
    "Rewrite this text in your own words. Reply with the new text only.\n\n{text}"
)
DEFAULT_CONTINUATION_TOKENS = 32
# The automatic schedule can stop early, so only this many of its doses are generated together.
MAX_AUTOMATIC_DOSES_PER_ROUND = 6


def steer_texts(
    model: Any,
    subspace: Subspace,
    texts: Iterable[str],
    doses: Iterable[float] | Literal["auto"] = "auto",
    *,
    mode: Literal["rewrite", "continue"] = "rewrite",
    steering_map: SteeringMap | Dosing | str | None = None,
    scope: Scope = "generated",
    instruction: str = DEFAULT_REWRITE_INSTRUCTION,
    chat_template_kwargs: Mapping[str, Any] | None = None,
    classifiers: Mapping[str, TextScorer] | None = None,
    fluency_model: Any = None,
    fluency_budget: float = 1.5,
    max_new_tokens: int | None = None,
    tokenizer: Any = None,
    allow_rejected: bool = False,
    progress: bool = False,
) -> DoseResponse:
    """Rewrite or continue each text at each dose, and at dose 0, and measure the results.

    Args:
        model: The causal language model that `subspace` was fitted on.
        doses: Strengths of `steering_map`, in typical edits. For a route along a manifold,
            fractions of its length. "auto" increases the dose on each side of 0 until it exceeds
            the fluency budget.
        mode: "rewrite" needs an instruction-tuned model, and puts each text into `instruction`.
        steering_map: By default "anchored", which is `shift` with the anchored decoding of
            `generate_steered`. Or "adaptive", "shift", "ablate", "ablate_every_layer", "leace" or a
            map of your own, which are applied directly.
        chat_template_kwargs: For rewriting, as for `Encoder`; by default, those that `subspace` was
            fitted with.
        classifiers: Functions from texts to scores, such as `Scorer`s, of the concept and others.
        fluency_model: The language model that measures perplexity; by default, `model` unsteered.
        fluency_budget: The largest acceptable ratio of perplexity to that at dose 0.

    Returns:
        A result whose `texts` has a row for each text and dose, and whose `table()` has each dose's
        means. `assign()` randomises the texts to a survey's respondents.

    Examples:
        >>> prompts = ["I think this phone is", "My new job is", "The city was"]
        >>> result = cc.steer_texts(lm, praise, prompts, [-8, 8], mode="continue", max_new_tokens=8)
        >>> np.sign(result.table()["dose_realised"]).tolist()
        [-1.0, 0.0, 1.0]
    """
    _validate_mode_options(mode, instruction, chat_template_kwargs)
    is_rewrite = mode == "rewrite"
    originals = validate_texts(texts)
    steering_map = steering_map or "anchored"
    # A fitted map has passed the verdict gate already. The subspace then only measures its effect.
    if isinstance(steering_map, str):
        subspace = subspace.admitted(allow_rejected)
    if not originals:
        raise InputError("`texts` must contain at least one text, got none.")
    is_automatic = isinstance(doses, str)
    schedule = build_automatic_dose_schedule(steering_map) if isinstance(doses, str) else [*doses]
    require_finite_doses(schedule)
    source = _require_source_without_spans(subspace)
    network = ModelWrapper.from_model(model, tokenizer, with_head=True)

    if is_rewrite:
        _require_chat_template(network)
        if chat_template_kwargs is None:
            chat_template_kwargs = source.chat_template_kwargs
        chat_settings = _get_chat_settings(network, chat_template_kwargs)
        prompts = [instruction.replace("{text}", text) for text in originals]
        token_limit = max_new_tokens or estimate_rewrite_token_limit(network, originals)
    else:
        chat_settings = {}
        prompts = originals
        token_limit = max_new_tokens or DEFAULT_CONTINUATION_TOKENS

    dosing = _build_dosing(steering_map, subspace, network)
    unit_map = dosing.at(1)
    maps_by_dose = {dose: dosing.at(dose) for dose in schedule if dose != 0}
    require_same_model(unit_map.source, network.model)
    scorers_by_column = {f"score_{name}": scorer for name, scorer in (classifiers or {}).items()}
    evaluator = TextEvaluator(
        originals=originals,
        is_rewrite=is_rewrite,
        subspace=subspace,
        encoder=Encoder.like(source, network, progress=False),
        loss_scorer=Scorer(fluency_model or network),
        scorers_by_column=scorers_by_column,
        fluency_budget=fluency_budget,
        dosing=dosing,
    )

    def generate_at_doses(nonzero_doses: list[float]) -> dict[float, list[Continuation]]:
        variants: DirectVariants
        if steering_map == "anchored":
            variants = AnchoredVariants(unit_map, nonzero_doses, scope, network)
        else:
            variants = DirectVariants([maps_by_dose[dose] for dose in nonzero_doses], scope)
        continuations_by_prompt = generate_variants(
            network, variants, prompts, is_rewrite, token_limit, chat_template_kwargs
        )
        return group_continuations_by_dose(nonzero_doses, continuations_by_prompt)

    def build_dose_response(dose_tables: list[pd.DataFrame]) -> DoseResponse:
        return DoseResponse(
            texts=pd.concat(dose_tables).sort_values(["index", "dose"], ignore_index=True),
            scores=list(scorers_by_column),
            fluency_budget=fluency_budget,
            exploratory=unit_map.exploratory or subspace.verdict != "clean",
            steering_map=unit_map,
            chat_settings=chat_settings,
        )

    dose_tables = []
    pending_doses = [0, *maps_by_dose]
    continuations_by_dose: dict[float, list[Continuation]] = {}
    with create_progress_bar("Steering", len(pending_doses), "dose", progress) as progress_bar:
        while pending_doses:
            if pending_doses[0] not in continuations_by_dose:
                round_doses = [dose for dose in pending_doses if dose != 0]
                if is_automatic:
                    round_doses = round_doses[:MAX_AUTOMATIC_DOSES_PER_ROUND]
                continuations_by_dose = generate_at_doses(round_doses)
            dose = pending_doses.pop(0)
            dose_tables.append(evaluator.evaluate_dose(dose, continuations_by_dose[dose]))
            if is_automatic and _exceeds_fluency_budget(build_dose_response(dose_tables), dose):
                # Continue only on the other side of 0.
                pending_doses = [pending for pending in pending_doses if pending * dose < 0]
            progress_bar.update()
    return build_dose_response(dose_tables)


def _validate_mode_options(
    mode: str, instruction: str, chat_template_kwargs: Mapping[str, Any] | None
) -> None:
    require_choice("mode", mode, ("rewrite", "continue"))
    if mode == "continue" and instruction != DEFAULT_REWRITE_INSTRUCTION:
        raise InputError("`instruction` is for `mode: rewrite`, got `mode: continue`. Remove it.")
    if mode == "continue" and chat_template_kwargs:
        raise InputError(
            "`chat_template_kwargs` is for `mode: rewrite`, got `mode: continue`. Remove it."
        )
    if "{text}" not in instruction:
        raise InputError(f"`instruction` must contain {{text}}, got {instruction!r}.")


def _require_source_without_spans(subspace: Subspace) -> ModelIdentity:
    """Return the subspace's source. Raises `InputError` unless it can encode a generated text."""
    remedy = "Fit the subspace on an Encoder's output, with mean or last pooling."
    if subspace.source is None:
        raise InputError(f"`subspace` records no model, so it cannot measure new texts. {remedy}")
    if subspace.source.pooling == "span":
        raise InputError(f"`subspace` has span pooling, but new texts have no spans. {remedy}")
    return subspace.source


def _require_chat_template(network: ModelWrapper) -> None:
    if not getattr(network.tokenizer, "chat_template", None):
        raise InputError(
            f"`mode: rewrite` needs an instruction-tuned model, but {network.name} has no chat "
            "template. Use `mode: continue`."
        )


def _get_chat_settings(
    network: ModelWrapper, chat_template_kwargs: Mapping[str, Any] | None
) -> dict[str, Any]:
    """Return the variables and the date that the chat template uses, if it uses any."""
    frame = render_chat_frame(network.tokenizer, chat_template_kwargs)
    settings = {"chat_template_kwargs": frame.variables, "chat_date": frame.date}
    return {name: value for name, value in settings.items() if value}


def _build_dosing(
    steering_map: SteeringMap | Dosing | str, subspace: Subspace, network: ModelWrapper
) -> Dosing:
    if isinstance(steering_map, str):
        steering_map = _build_named_map(steering_map, subspace, network)
    if isinstance(steering_map, SteeringMap):
        return LinearDosing(calibrate_on_tokens(steering_map, network), subspace.typical_step())
    return steering_map


def _build_named_map(name: str, subspace: Subspace, network: ModelWrapper) -> SteeringMap:
    """Return the map at a dose of 1. "adaptive" is `shift` for a subspace with no pair texts."""
    require_choice("map", name, get_args(MapName))
    match name:
        case "leace":
            return leace(subspace)
        case "ablate":
            return ablate(subspace, network)
        case "ablate_every_layer":
            return ablate(subspace, network, every_layer=True)
        case "adaptive" if get_calibration_texts(subspace):
            return adaptive(subspace, network)
        case _:
            return shift(subspace)


def _exceeds_fluency_budget(response: DoseResponse, dose: float) -> bool:
    """Return whether `dose`, or a weaker dose of its sign, is not fluent."""
    return abs(response.strongest_dose(int(np.sign(dose)))) < abs(dose)
