"""What our three causalab analyses share."""

import logging
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from causalab_concepts.core.config_base import ConfigSection, validate_config
from causalab_concepts.core.config_traversal import walk_dotted_keys
from causalab_concepts.integrations.causalab_hydra.artifacts import SavedCell, load_saved_cells
from causalab_concepts.models.model_wrapper import ModelWrapper
from causalab_concepts.pipeline.execution import write_final_results
from causalab_concepts.pipeline.results import Results
from causalab_concepts.pipeline.run_metadata import RunMetadata
from causalab_concepts.pipeline.stage_one import StageOne
from causalab_concepts.report.output_directory import OutputDirectory
from causalab_concepts.report.result_files import REPORT_FILE, write_results

logger = logging.getLogger(__name__)
ModelLoader = Callable[[], ModelWrapper]


class AnalysisSettings(ConfigSection):
    subspace: str | None = None
    allow_rejected: bool = False

    @property
    def allows_rejected(self) -> bool:
        return self.allow_rejected


def _load_host_model(cfg: Any) -> ModelWrapper:
    from causalab.runner.helpers import load_pipeline, resolve_task

    task_config = OmegaConf.to_container(cfg.task, resolve=True)
    task, _ = resolve_task(cfg.task.name, task_config, cfg.task.target_variable, cfg.seed)
    model = cfg.model
    pipeline = load_pipeline(
        model.name,
        task,
        cfg.task.max_new_tokens,
        model.device,
        model.get("dtype"),
        eager_attn=False,
    )
    return ModelWrapper(pipeline.model, pipeline.tokenizer)


def analyse_saved_subspaces(
    cfg: Any,
    name: str,
    settings_class: type[AnalysisSettings],
    analyse: Callable[[Results, SavedCell, Any, ModelLoader, int], Iterable[Results]],
) -> dict[str, Results]:
    """Run `analyse` on this run's subspace or, with no subspace step, on each one of ours."""
    node: Any = OmegaConf.to_container(cfg[name], resolve=True)
    user_settings = {key: value for key, value in node.items() if not key.startswith("_")}
    settings = validate_config(settings_class, user_settings, Path())
    target = cfg.task.target_variable
    load_model = cache(lambda: _load_host_model(cfg))
    subdirectory = settings.subspace or OmegaConf.select(cfg, "subspace._subdir")
    input_paths = tuple(value for _, value in walk_dotted_keys(settings) if isinstance(value, Path))

    def run_stages(cell: SavedCell) -> Iterator[Results]:
        run = RunMetadata.from_config(
            {"title": f"{name} on {cell.name}", **settings.model_dump(mode="json")}
        )
        pairs = {target: cell.texts.to_pairs()}
        yield Results(run, StageOne({target: cell.subspace}, pairs=pairs))
        subspace = cell.subspace.admitted(settings.allows_rejected, target)
        results = Results(run, StageOne({target: subspace}, pairs=pairs))
        yield from analyse(results, cell, settings, load_model, cfg.seed)

    results_by_cell = {}
    for cell in load_saved_cells(Path(cfg.experiment_root), subdirectory, target):
        directory = OutputDirectory(Path(node["_output_dir"]) / cell.name, name, input_paths)
        results = write_final_results(run_stages(cell), partial(write_results, directory=directory))
        logger.info("%r\nReport: %s", results, directory.path / REPORT_FILE)
        results_by_cell[cell.name] = results
    return results_by_cell
