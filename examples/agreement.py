"""Subject-verb number in gpt2: one axis, swapped between sentences whose nouns it has not seen.

The sentences come from model-written templates. Usage: python examples/agreement.py
"""

import causalab_concepts as cc

NOUNS = (
    "dog cat author pilot doctor farmer teacher student lawyer singer driver painter soldier "
    "manager officer senator writer dancer banker player guard nurse actor king boy girl bird "
    "horse book key chair plant road letter window ticket engine bottle picture table"
)
MODIFIERS = ["near the car", "behind the house", "by the river", "in the garden"]


def build_sentence_pairs():
    """Return the singular texts, the plural texts, and each pair's noun."""
    singular = []
    plural = []
    nouns = []
    for noun in NOUNS.split():
        for modifier in MODIFIERS:
            singular.append(f"The {noun} {modifier}")
            plural.append(f"The {noun}s {modifier}")
            nouns.append(noun)
    return singular, plural, nouns


if __name__ == "__main__":
    singular, plural, nouns = build_sentence_pairs()
    task = cc.InterchangeTask(
        "openai-community/gpt2", singular, plural, " is", " are", cluster=nouns
    )
    sweep = cc.interchange_sweep(task, positions=["span", "last"]).table()
    for metric in ("accuracy", "recovered"):
        grid = sweep.pivot(index="position", columns="layer", values=metric)
        print(metric, grid.round(2).to_string(), sep="\n")
    for layer in (9, 10):
        subspace = cc.fit_subspace(*task.activations([layer]), cluster=nouns)
        result = cc.cross_validate(task, subspace)
        print(f"\nBlock {layer}: {subspace.with_findings(result.finding)!r}")
        print(result.table().round(3).to_string())
    columns = ["method", "accuracy", "recovered", "seconds"]
    print(cc.compare_methods(task, layer=10).table()[columns].round(4).to_string())
