"""Minimal pairs for a causalab task's target variable."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from causalab_concepts.errors import InputError

TARGET_PAIR_COUNT = 200  # a small task gets several pairs for each prompt
TracePair = tuple[Any, Any]


def _count_changed_inputs(causal_model: Any, pair: TracePair) -> int:
    base, counterfactual = pair
    return sum(base[name] != counterfactual[name] for name in causal_model.inputs)


def _list_editable_inputs(causal_model: Any, target: str) -> list[str]:
    return [target] if target in causal_model.inputs else causal_model.inputs


def _sample_counterfactuals(
    causal_model: Any, base: Any, target: str, count: int, rng: np.random.Generator
) -> list[Any]:
    """Return up to `count` traces that differ from `base` in one input, and thereby in `target`."""
    edits = []
    for name in _list_editable_inputs(causal_model, target):
        edits += [{name: value} for value in causal_model.values.get(name) or ()]
    base_inputs = {name: base[name] for name in causal_model.inputs}
    traces = []
    for index in rng.permutation(len(edits)):
        try:
            trace = causal_model.new_trace(base_inputs | edits[index])
            differs = trace[target] != base[target] and trace["raw_input"] != base["raw_input"]
        except KeyError, IndexError, ValueError:  # inputs that the task does not define
            continue
        if differs and (causal_model.input_filter is None or causal_model.input_filter(trace)):
            traces.append(trace)
        if len(traces) == count:
            break
    return traces


def select_host_pairs(task: Any, dataset: Sequence[Any], resampled: str) -> list[TracePair]:
    """Return the host's pairs that differ in the target, if they are all minimal."""
    target = task.intervention_variable
    pairs = []
    for example in dataset:
        base = example["input"]
        counterfactual = example["counterfactual_inputs"][0]
        if base[target] != counterfactual[target]:
            pairs.append((base, counterfactual))
    if not pairs or any(_count_changed_inputs(task.causal_model, pair) != 1 for pair in pairs):
        choices = ", ".join(_list_editable_inputs(task.causal_model, target))
        raise InputError(
            f"With task.resample_variable={resampled}, the pairs are not minimal pairs for "
            f"{target}. Set it to `all`, or to one of: {choices}."
        )
    return pairs


def sample_minimal_pairs(task: Any, dataset: Sequence[Any], seed: int) -> list[TracePair]:
    """Return distinct pairs, each of a prompt of `dataset` and an edit of one of its inputs."""
    target = task.intervention_variable
    rng = np.random.default_rng(seed)
    count_per_prompt = max(TARGET_PAIR_COUNT // len(dataset), 1)
    pairs_by_texts = {}
    for example in dataset:
        base = example["input"]
        for trace in _sample_counterfactuals(
            task.causal_model, base, target, count_per_prompt, rng
        ):
            pairs_by_texts[frozenset((base["raw_input"], trace["raw_input"]))] = (base, trace)
    if not pairs_by_texts:
        raise InputError(
            f"No change of one input changes {target} in this task. Set task.resample_variable, or "
            "give a file as +subspace.<method>.pairs."
        )
    return list(pairs_by_texts.values())
