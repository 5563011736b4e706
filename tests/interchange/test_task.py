"""How a task's behaviour and regions are defined, and which definitions are refused."""

import numpy as np
import pytest
from interchange_tasks import (
    PAIR_COUNT,
    RANDOM_BASIS,
    TEMPLATE,
    UNEQUAL_NEGATIVE,
    UNEQUAL_POSITIVE,
    build_tiny_task,
)
from tiny import build_model, build_tokenizer

import causalab_concepts as cc
from causalab_concepts.interchange.swaps import Swap


def test_answers_for_each_pair_and_a_metric_agree_with_constant_answers():
    model = build_model("gpt2")
    tokenizer = build_tokenizer("gpt2")
    negative_id, positive_id = tokenizer.convert_tokens_to_ids(["is", "are"])

    def run_subspace_swap(*answers, **options):
        task = cc.InterchangeTask(
            model, UNEQUAL_NEGATIVE, UNEQUAL_POSITIVE, *answers, tokenizer=tokenizer, **options
        )
        return task.run([Swap(cc.Site(1), RANDOM_BASIS[None])])

    def compute_logit_difference(logits):
        return logits[:, positive_id] - logits[:, negative_id]

    expected = run_subspace_swap(" is", " are")
    metric_values = run_subspace_swap(metric=compute_logit_difference)
    np.testing.assert_allclose(metric_values, expected, atol=1e-5)
    alternating_values = run_subspace_swap([" is", " are"] * 3, [" are", " is"] * 3)
    np.testing.assert_allclose(alternating_values, expected * ([1, -1] * 3), atol=1e-5)


@pytest.mark.parametrize(
    ("model_type", "options", "message"),
    [
        ("bert", {"negative_answer": " is", "positive_answer": " are"}, "causal language model"),
        ("gpt2", {"negative_answer": " is"}, "both answers"),
        ("gpt2", {"negative_answer": " is", "positive_answer": " is"}, "same tokens"),
        ("gpt2", {"label": "good"}, "cannot score"),
        ("gpt2", {"metric": lambda logits: logits}, "one number a row"),
        ("gpt2", {"position": "lsat"}, "Did you mean 'last'"),
        ("gpt2", {}, "needs answers"),
    ],
)
def test_invalid_tasks_are_refused(model_type, options, message):
    model = build_model(model_type)
    tokenizer = build_tokenizer(model_type)
    with pytest.raises(cc.InputError, match=message):
        task = cc.InterchangeTask(
            model, UNEQUAL_NEGATIVE, UNEQUAL_POSITIVE, tokenizer=tokenizer, **options
        )
        task.run([Swap(cc.Site(0))])


def test_regions_from_a_template_and_from_phrases_agree():
    template_task = build_tiny_task(template=TEMPLATE)
    assert template_task.regions.list_informative_names() == ["word", "quite", "rest"]
    phrases = (["bad quite"] * PAIR_COUNT, ["good quite"] * PAIR_COUNT)
    phrase_task = build_tiny_task(regions={"x": phrases}, position="x")
    swaps = [Swap(cc.Site(0))]
    np.testing.assert_allclose(phrase_task.run(swaps), template_task.run(swaps, "quite"), atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"template": "the {a} {b}"}, "more than one way"),
        ({"template": "a {word}"}, "does not fit"),
        ({"template": TEMPLATE, "position": "wrod"}, "Did you mean 'word'"),
    ],
)
def test_ambiguous_or_unknown_regions_are_refused(options, message):
    with pytest.raises(cc.InputError, match=message):
        build_tiny_task(**options)
