"""Interchange over a grid of sites, positions and methods."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from causalab_concepts.core.redaction import redact_error
from causalab_concepts.core.sites import RESIDUAL_STREAM, Component, Layer
from causalab_concepts.errors import InputError, require_choice
from causalab_concepts.interchange.grid import HeadSelection, MethodSpec, SiteGrid, list_sites
from causalab_concepts.interchange.results import Cells
from causalab_concepts.interchange.task import InterchangeTask, Position
from causalab_concepts.subspace.registry import (
    AUTO_CANDIDATES,
    FULL_VECTOR_METHOD,
    available_methods,
)


def _list_method_specs(
    method: str | Sequence[str], ranks: Sequence[int], options: Mapping[str, Any]
) -> list[MethodSpec]:
    """Return each method at each rank. For a list of methods, `options` is keyed by method."""
    if isinstance(method, str):
        return [MethodSpec(method, k, options) for k in ranks]
    for name in options:
        require_choice("method in the options", name, method)
    specs = []
    for name in method:
        method_ranks = [1] if name == FULL_VECTOR_METHOD else ranks
        for k in method_ranks:
            specs.append(MethodSpec(name, k, options.get(name, {})))
    return specs


def _list_sweep_positions(
    positions: Iterable[Position] | Position | None,
    task: InterchangeTask,
    test_task: InterchangeTask | None,
) -> list[Position]:
    """Return `positions` as a list, with "regions" expanded and None as the task's position."""
    if not isinstance(positions, str | int):
        return list(positions or [task.position])
    if positions != "regions":
        return [positions]
    test_names = (test_task or task).regions.list_informative_names()
    names: list[Position] = [
        name for name in task.regions.list_informative_names() if name in test_names
    ]
    if not names:
        raise InputError(
            '`positions` is "regions", but there are no regions to sweep. Give the task a '
            "`template`."
        )
    return names


def interchange_sweep(
    task: InterchangeTask,
    layers: Sequence[Layer] | None = None,
    positions: Iterable[Position] | Literal["regions"] | None = None,
    ks: Iterable[int] = (1,),
    method: str | Sequence[str] = AUTO_CANDIDATES[0],
    options: Mapping[str, Any] | None = None,
    seed: int = 0,
    *,
    component: Component = RESIDUAL_STREAM,
    head: HeadSelection = None,
    test: InterchangeTask | None = None,
    control: bool = False,
) -> Cells:
    """Run held-out interchange at each layer (by default every block), position and k.

    Args:
        positions: As for the task. "regions" is each region from the first that the edit changes.
        method: A name; "full" for a site's whole state; or a list, with `options` by method.
        head: With `component="attention_heads"`, one head, or "each" in turn.
        test: Other pairs to score on. Without them, each basis is cross-validated.
        control: Also run CausalGym's control task, for each cell's `selectivity`.

    Returns:
        A list of cells, which displays as a heatmap. Each has `accuracy` and `recovered`, as
        fractions, and `log_odds_ratio`, in nats, with their intervals.

    Examples:
        >>> cells = cc.interchange_sweep(task, layers=[4, 5], method="full")
        >>> round(cells[-1].recovered, 2)  # the last block's whole state decides the answer
        1.0
    """
    sites = list_sites(task, layers, component, head)
    specs = _list_method_specs(method, list(ks), options or {})
    for spec in specs:
        spec.check_options(task)
    sweep_positions = _list_sweep_positions(positions, task, test)
    if test is not None and test.network.get_weights_digest() != task.network.get_weights_digest():
        raise InputError(
            f"`test` must be a task on the same model as `task`, {task.network.name}, got one on "
            f"{test.network.name} with other weights."
        )
    cells = Cells()
    for position in sweep_positions:
        training_task = task.at(position)
        test_task = None if test is None else test.at(position)
        grid = SiteGrid(training_task, sites, seed, test_task)
        cells.extend(grid.evaluate_methods(specs, with_selectivity=control))
    return cells


def _find_methods_missing_options(
    task: InterchangeTask, method_names: Iterable[str], k: int
) -> dict[str, str]:
    """Return the error message of each method that cannot run without options."""
    reason_by_method = {}
    for name in method_names:
        try:
            MethodSpec(name, k, {}).check_options(task)
        except InputError as error:
            reason_by_method[name] = redact_error(error)
    return reason_by_method


def compare_methods(
    task: InterchangeTask,
    layer: Layer,
    k: int = 1,
    methods: Iterable[str] | None = None,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    seed: int = 0,
    *,
    component: Component = RESIDUAL_STREAM,
    head: int | None = None,
) -> Cells:
    """Run cross-validated interchange for each method: by default, all that have their options.

    Args:
        task: The pairs and the behaviour.
        layer, component, head: The site.
        k: The rank of each subspace.
        options: By method.

    Returns:
        A cell for each method, with the scores of `interchange_sweep` and the `seconds` of one fit.

    Examples:
        >>> ours, control = cc.compare_methods(task, 4, methods=["mean_difference", "random"])
        >>> ours.recovered > 10 * abs(control.recovered)
        True
    """
    options = options or {}
    if methods:
        method_names = list(methods)
        skipped = {}
    else:
        all_names = available_methods()
        names_without_options = [name for name in all_names if name not in options]
        skipped = _find_methods_missing_options(task, names_without_options, k)
        method_names = [name for name in all_names if name not in skipped]
    cells = interchange_sweep(
        task, [layer], None, [k], method_names, options, seed, component=component, head=head
    )
    cells.skipped = skipped
    return cells
