"""A tiny language model with a fitted subspace, and texts, for the tests of steering."""

from itertools import product

import torch
from tiny import build_model, build_tokenizer, sample_sentences

import causalab_concepts as cc

NEGATIVE_TEXTS = [f"the bad bad {sentence}" for sentence in sample_sentences(48)]
POSITIVE_TEXTS = [f"the good good {sentence}" for sentence in sample_sentences(48)]
PROMPTS = sample_sentences(4, 5)
NEW_TOKEN_COUNT = 5

# Model-written review pairs, for pretrained models.
REVIEW_TOPICS = [
    "food",
    "service",
    "pasta",
    "pizza",
    "soup",
    "room",
    "steak",
    "staff",
    "wine",
    "bread",
]
REVIEW_TEMPLATE = (
    "We came here for a birthday last week, and the {} was {} as far as we could tell."
)


def build_reviews(adjectives):
    return [REVIEW_TEMPLATE.format(*words) for words in product(REVIEW_TOPICS, adjectives)]


NEGATIVE_REVIEWS = build_reviews(["awful", "bland", "terrible", "poor"])
POSITIVE_REVIEWS = build_reviews(["great", "delicious", "wonderful", "good"])


class SteeringSetup:
    """A model of the architecture `kind`, with a subspace of rank `k` at each of `layers`."""

    def __init__(self, kind, layers=(1,), k=2):
        self.model = build_model(kind)
        self.model.generation_config.eos_token_id = None
        self.tokenizer = build_tokenizer(kind, padding_side="left")
        self.encoder = cc.Encoder(self.model, layers, tokenizer=self.tokenizer)
        self.negative_activations = self.encoder.encode(NEGATIVE_TEXTS)
        self.positive_activations = self.encoder.encode(POSITIVE_TEXTS)
        self.subspace = cc.fit_subspace(
            self.negative_activations,
            self.positive_activations,
            k,
            layers="each" if len(layers) > 1 else "concatenate",
        )
        self.prompt_inputs = self.tokenizer(PROMPTS, padding=True, return_tensors="pt")
        self.prompt_inputs.pop("token_type_ids", None)

    def generate_logits(self, **options):
        """Return the (prompts, new tokens, vocabulary) logits of greedy decoding."""
        output = self.model.generate(
            **self.prompt_inputs,
            max_new_tokens=NEW_TOKEN_COUNT,
            output_logits=True,
            return_dict_in_generate=True,
            do_sample=False,
            **options,
        )
        return torch.stack(output.logits, dim=1)
