"""Runs the `steering` section of a study."""

from causalab_concepts.data.pairs import Pairs
from causalab_concepts.manifolds.manifold import Route
from causalab_concepts.models.encoding.encoder import Encoder
from causalab_concepts.pipeline.results import Results
from causalab_concepts.steering.closed_form import gaussian_transport
from causalab_concepts.steering.lineas import lineas
from causalab_concepts.steering.map_names import ERASURE_MAP_NAMES
from causalab_concepts.steering.maps import SteeringMap
from causalab_concepts.steering.treatments import DEFAULT_REWRITE_INSTRUCTION, steer_texts
from causalab_concepts.study.config import StudyConfig
from causalab_concepts.study.model_loading import load_scorer
from causalab_concepts.subspace.result import Subspace


def _resolve_steering_map(
    map_name: str, encoder: Encoder, subspace: Subspace, pairs: Pairs, seed: int
) -> SteeringMap | str:
    """Return a map that is fitted to `pairs`, or `map_name` if `steer_texts` builds it."""
    if map_name == "lineas":
        return lineas(
            encoder.network,
            pairs.negative,
            pairs.positive,
            subspace,
            seed=seed,
            progress=encoder.progress,
        )
    if map_name == "gaussian_transport" and subspace.source:
        layer_encoder = encoder.at(subspace.source.layers)
        negative_activations = layer_encoder.encode(pairs.negative)
        positive_activations = layer_encoder.encode(pairs.positive)
        return gaussian_transport(subspace, negative_activations, positive_activations)
    return map_name


def run_steering_section(
    config: StudyConfig, encoder: Encoder, results: Results, texts: list[str], route: Route | None
) -> Results:
    """Return `results` with the steered `texts`, their map and their assignment to respondents.

    A `route` along a manifold replaces `steering.map`.

    Raises:
        Refused: If the concept's subspace fails the gate.
    """
    steering = config.steering
    assert steering
    concept = str(steering.concept)
    subspace = results.subspaces[concept].admitted(config.effect.allow_rejected, concept)
    pairs = results.stage_one.pairs[concept]
    steering_map = route or _resolve_steering_map(
        steering.map, encoder, subspace, pairs, config.seed
    )
    device = config.model.device
    classifiers = {name: load_scorer(model, device) for name, model in steering.classifiers.items()}
    fluency_model = None
    if steering.fluency_model:
        fluency_model = load_scorer(steering.fluency_model, device).network
    template_variables = config.model.chat_template_kwargs if config.has_rewrite_steering else None
    response = steer_texts(
        encoder.network,
        subspace,
        texts,
        steering.doses,
        mode=steering.mode,
        steering_map=steering_map,
        scope=steering.scope,
        instruction=steering.instruction or DEFAULT_REWRITE_INSTRUCTION,
        chat_template_kwargs=template_variables,
        classifiers=classifiers,
        fluency_model=fluency_model,
        fluency_budget=steering.fluency_budget,
        max_new_tokens=steering.max_new_tokens,
        progress=encoder.progress,
    )
    assigned_doses = None  # all of them
    if steering.doses == "auto" and steering.map not in ERASURE_MAP_NAMES:
        assigned_doses = [0, response.strongest_dose()]
    return results.with_experiments(
        steering={concept: response},
        steering_map=response.steering_map,
        assignment=response.assign(steering.respondents, config.seed, assigned_doses),
    )
