"""Path evaluation against the routine inside causalab's `path_steering` (commit bf15b35).

Both clamp the same subspace to the same points, in the same prompts, at gpt2 block 6.
Usage, where causalab is importable: python benchmarks/host_paths.py
"""

import numpy as np
import torch
from causalab.methods.steer.collect import collect_grid_distributions
from causalab.runner import helpers
from timing import print_comparison_row, time_functions

import causalab_concepts as cc

LAYER = 6
BATCH_SIZE = 32

task, _ = helpers.resolve_task("natural_domains_arithmetic", {"domain_type": "months"}, "entity")
dataset, _ = helpers.generate_datasets(task, 1000, 0, 0, enumerate_all=True)
pipeline = helpers.load_pipeline("gpt2", task, 1, "cpu", "float32")
texts = np.array([example["input"]["raw_input"] for example in dataset])
months = np.array([example["input"]["entity"] for example in dataset])
numbers = np.array([example["input"]["number"] for example in dataset])

encoder = cc.Encoder(pipeline.model, [LAYER], "last", tokenizer=pipeline.tokenizer)
activations = encoder.encode(texts)
first_indices, second_indices = cc.pair_values(months, numbers)
subspace = cc.fit_subspace(
    activations[first_indices],
    activations[second_indices],
    4,
    labels=(months[first_indices], months[second_indices]),
)
month_order = task.intervention_values
manifold = cc.fit_manifold(
    activations, months, True, subspace=subspace, order=month_order, allow_rejected=True
)

targets, _ = helpers.build_targets_for_grid(pipeline, task, [LAYER], ["last_token"])
(target,) = targets.values()
target.flatten()[0].set_featurizer(cc.to_featurizer(subspace, allow_rejected=True))
answers = [f" {month}" for month in month_order]
answer_ids = torch.tensor(pipeline.tokenizer.encode("".join(answers)))


def benchmark_path(prompt_count, step_count):
    experiment = cc.PathExperiment(pipeline.model, manifold, texts, answers, prompts=prompt_count)
    prompt_indices = np.random.default_rng(0).permutation(len(dataset))[:prompt_count]
    examples = [dataset[index] for index in prompt_indices]
    points = manifold.route("January", "June", step_count).z
    point_tensor = torch.tensor(points, dtype=torch.float32)

    def evaluate_with_causalab():
        return collect_grid_distributions(
            pipeline,
            point_tensor,
            target,
            examples,
            answer_ids,
            BATCH_SIZE,
            prompt_count,
            False,
            True,
        ).numpy()

    timings = time_functions(
        ours=lambda: experiment.probabilities(points)[:, :, :-1], peer=evaluate_with_causalab
    )
    max_error = np.abs(timings.results["ours"] - timings.results["peer"]).max()
    print_comparison_row(
        f"{prompt_count} prompts, {step_count} steps",
        "path_steering",
        timings.seconds["ours"],
        timings.seconds["peer"],
        f"probabilities differ by {max_error:.0e}",
    )


if __name__ == "__main__":
    benchmark_path(prompt_count=4, step_count=5)
    benchmark_path(prompt_count=16, step_count=20)
