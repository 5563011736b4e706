"""The default steering against steering-vectors and repeng, at equal success.

Usage, with both installed: python examples/steering_drift.py DATA_FOLDER MODEL [CONCEPT ...]

Each method gets the dose that halves the fraction of continuations without the concept. Drift is
one minus the cosine between a prompt's steered and unsteered continuations, under all-MiniLM-L6-v2
with the concept's axis removed. Perplexity is distilgpt2's. The peers act on the same tokens as we
do: steering-vectors at the middle block, and repeng on its usual range of blocks. Intervals
resample the prompts. See steering_designs.py for the concepts.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
from repeng import ControlVector, DatasetEntry
from steering_designs import CONCEPT_LOADERS
from steering_vectors import train_steering_vector

import causalab_concepts as cc
from causalab_concepts.steering.steps import Provenance, Step

MAX_NEW_TOKENS = 12
MAX_DOSE_COUNT = 4
DOSE_RATIO = 1.6
PILOT_PROMPT_STRIDE = 11
BOOTSTRAP_DRAW_COUNT = 2000
# The indices of the last axis of a score array.
SUCCESS, DRIFT, LOSS = range(3)


def build_additive_map(vectors_by_layer, source):
    """Return a map that adds each vector to its block's output, as both peers do."""
    steps = []
    for layer, vector in vectors_by_layer.items():
        provenance = Provenance(source=source.with_layers(layer), verdict=None)
        steps.append(Step(None, None, vector, provenance))
    return cc.SteeringMap(tuple(steps))


def generate_texts_by_dose(network, steering_map, prompts, doses, anchored):
    """Return a list of texts for dose 0, and then one for each of `doses`."""
    options = {"anchored": anchored, "max_new_tokens": MAX_NEW_TOKENS, "repetition_penalty": 1.3}
    table = cc.generate_steered(network, steering_map, prompts, doses, **options)
    table["text"] = table["text"].where(table["text"].str.strip() != "", " .")
    return [dose_rows["text"].tolist() for _, dose_rows in table.groupby("dose")]


def fit_text_generators(network, concept):
    """Return, for each method, a function of prompts and doses that returns texts by dose."""
    layer = cc.rank_steering_layers(network, concept.negative, concept.positive).figures["layer"]
    encoder = cc.Encoder(network, [layer], progress=False)
    subspace = cc.fit_subspace(encoder.encode(concept.negative), encoder.encode(concept.positive))
    shift = cc.shift(subspace, allow_rejected=True)
    print(f"Our layer is {layer}.", flush=True)

    pairs = list(zip(concept.positive, concept.negative, strict=True))
    middle_layer = network.depth // 2
    steering_vector = train_steering_vector(
        network.model, network.tokenizer, pairs, [middle_layer], batch_size=16
    )
    middle_vector = steering_vector.layer_activations[middle_layer].numpy()
    steering_vectors_map = build_additive_map({middle_layer: middle_vector}, shift.source)

    repeng_layers = range(network.depth * 7 // 16, network.depth * 14 // 16)
    entries = [DatasetEntry(positive, negative) for positive, negative in pairs]
    control_vector = ControlVector.train(
        network.model, network.tokenizer, entries, hidden_layers=repeng_layers, method="pca_center"
    )
    repeng_scale = float(np.linalg.norm(middle_vector) / len(repeng_layers))
    repeng_map = repeng_scale * build_additive_map(control_vector.directions, shift.source)

    generate = partial(generate_texts_by_dose, network)
    return {
        "ours": partial(generate, 2 * shift, anchored=True),
        "steering-vectors": partial(generate, steering_vectors_map, anchored=False),
        "repeng": partial(generate, repeng_map, anchored=False),
    }


class ContinuationScorer:
    """Scores one continuation of each prompt. Scores are cached by prompt index and text."""

    def __init__(self, concept, unsteered_texts, drift_encoder, loss_scorer):
        self.concept = concept
        self.drift_encoder = drift_encoder
        self.loss_scorer = loss_scorer
        self.score_cache = {}
        negative = drift_encoder.encode(concept.negative)
        positive = drift_encoder.encode(concept.positive)
        self.subspace = cc.fit_subspace(negative, positive, method="mean_difference")
        self.unsteered_residuals = self.encode_unit_residuals(unsteered_texts)

    def encode_unit_residuals(self, texts):
        """Return the embeddings of `texts` without the concept's axis, scaled to unit norm."""
        _, residuals = self.subspace.decompose(self.drift_encoder.encode(texts))
        return residuals / np.linalg.norm(residuals, axis=1, keepdims=True)

    def compute_scores(self, indexed_texts):
        """Return the (n, 3) success, drift and loss of (prompt index, text) tuples."""
        indices = [index for index, _ in indexed_texts]
        texts = [text for _, text in indexed_texts]
        cosines = (self.encode_unit_residuals(texts) * self.unsteered_residuals[indices]).sum(1)
        full_texts = [self.concept.prompts[index] + text for index, text in indexed_texts]
        losses = self.loss_scorer(full_texts)
        return np.c_[self.concept.detect_concept(texts), 1 - cosines, losses]

    def score_texts(self, texts):
        """Return the (prompts, 3) success, drift and loss of `texts`, in the prompts' order."""
        keys = list(enumerate(texts))
        uncached_keys = [key for key in keys if key not in self.score_cache]
        if uncached_keys:
            scores = self.compute_scores(uncached_keys)
            self.score_cache.update(zip(uncached_keys, scores, strict=True))
        return np.array([self.score_cache[key] for key in keys])


def find_initial_dose(generate, concept, target_success):
    """Return the lowest dose with `target_success` on a few prompts, or else the best dose."""
    doses = DOSE_RATIO ** np.arange(-2, 6)
    _, *texts_by_dose = generate(concept.prompts[::PILOT_PROMPT_STRIDE], doses)
    success_rates = np.array([concept.detect_concept(texts).mean() for texts in texts_by_dose])
    threshold = min(target_success, success_rates.max())
    return doses[np.argmax(success_rates >= threshold)]


def score_bracketing_doses(generate, concept, scorer, target_success):
    """Return score arrays at increasing doses, of which two bracket `target_success` if any do."""
    scores_by_dose = {}

    def score_doses(doses):
        _, *texts_by_dose = generate(concept.prompts, doses)
        for dose, texts in zip(doses, texts_by_dose, strict=True):
            scores_by_dose[dose] = scorer.score_texts(texts)

    initial_dose = find_initial_dose(generate, concept, target_success)
    score_doses([initial_dose / DOSE_RATIO, initial_dose])
    while len(scores_by_dose) < MAX_DOSE_COUNT:
        success_rates = [scores[:, SUCCESS].mean() for scores in scores_by_dose.values()]
        if min(success_rates) >= target_success:
            score_doses([min(scores_by_dose) / DOSE_RATIO])
        elif max(success_rates) < target_success:
            score_doses([max(scores_by_dose) * DOSE_RATIO])
        else:
            break
    return [scores_by_dose[dose] for dose in sorted(scores_by_dose)]


def draw_bootstrap_weights(prompt_count):
    """Return (1 + draws, prompts) averaging weights. Row 0 is the original sample."""
    uniform = np.ones(prompt_count) / prompt_count
    counts = np.random.default_rng(0).multinomial(prompt_count, uniform, BOOTSTRAP_DRAW_COUNT)
    return np.vstack([np.ones(prompt_count), counts]) / prompt_count


def interpolate_at_success(mean_scores, target_success):
    """Return the (1 + draws, 3) scores at `target_success`, from (doses, 1 + draws, 3) means.

    The original sample selects the two bracketing doses for every bootstrap draw.
    """
    upper_index = int(np.argmax(mean_scores[:, 0, SUCCESS] >= target_success))
    lower = mean_scores[upper_index - 1]
    upper = mean_scores[upper_index]
    success_gain = np.maximum(upper[:, SUCCESS] - lower[:, SUCCESS], 1e-9)
    fraction = np.clip((target_success - lower[:, SUCCESS]) / success_gain, -0.5, 1.5)
    return lower + fraction[:, None] * (upper - lower)


def format_bootstrap_interval(values):
    """Return the estimate `values[0]` with the 95% percentile interval of `values[1:]`."""
    low, high = np.quantile(values[1:], [0.025, 0.975])
    return f"{values[0]:.2f} [{low:.2f}, {high:.2f}]"


def compare_steering_methods(network, concept, drift_encoder, loss_scorer):
    generators = fit_text_generators(network, concept)
    unsteered_texts = generators["steering-vectors"](concept.prompts, [0])[0]
    scorer = ContinuationScorer(concept, unsteered_texts, drift_encoder, loss_scorer)
    unsteered_scores = scorer.score_texts(unsteered_texts)
    baseline = unsteered_scores.mean(axis=0)
    target_success = (1 + baseline[SUCCESS]) / 2
    print(f"Unsteered: success {baseline[SUCCESS]:.2f}, perplexity {np.exp(baseline[LOSS]):.1f}")
    weights = draw_bootstrap_weights(len(unsteered_texts))
    drifts = {}
    perplexities = {}
    for method, generate in generators.items():
        steered_scores = score_bracketing_doses(generate, concept, scorer, target_success)
        mean_scores = np.array([weights @ scores for scores in [unsteered_scores, *steered_scores]])
        sample_means = mean_scores[:, 0]
        best = sample_means[sample_means[:, SUCCESS].argmax()]
        if best[SUCCESS] < target_success:
            print(
                f"{method}: short of {target_success:.2f}; "
                f"at best {best[SUCCESS]:.2f}, with drift {best[DRIFT]:.2f}"
            )
            continue
        matched_scores = interpolate_at_success(mean_scores, target_success)
        drifts[method] = matched_scores[:, DRIFT]
        perplexities[method] = np.exp(matched_scores[:, LOSS])
        line = (
            f"{method}: drift {format_bootstrap_interval(drifts[method])}, "
            f"perplexity {format_bootstrap_interval(perplexities[method])}"
        )
        if method != "ours" and "ours" in drifts:
            drift_ratio = format_bootstrap_interval(drifts["ours"] / drifts[method])
            perplexity_ratio = format_bootstrap_interval(
                perplexities["ours"] / perplexities[method]
            )
            line += f"; ours over them {drift_ratio} and {perplexity_ratio}"
        print(line, flush=True)


if __name__ == "__main__":
    data_directory, model_name, *concept_names = sys.argv[1:]
    network = cc.Scorer(model_name).network
    network.tokenizer.pad_token = network.tokenizer.eos_token
    drift_encoder = cc.Encoder("sentence-transformers/all-MiniLM-L6-v2", progress=False)
    loss_scorer = cc.Scorer("distilbert/distilgpt2")
    for concept_name in concept_names or CONCEPT_LOADERS:
        print(f"\n{model_name}, {concept_name}")
        concept = CONCEPT_LOADERS[concept_name](Path(data_directory))
        compare_steering_methods(network, concept, drift_encoder, loss_scorer)
