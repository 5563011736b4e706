"""Our methods as causalab's `subspace` analysis."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from causalab.analyses.subspace._visualization import save_features_visualization
from causalab.io.counterfactuals import save_counterfactual_examples
from causalab.io.plots.figure_format import resolve_figure_format_from_analysis
from omegaconf import OmegaConf

from causalab_concepts.core.config_base import validate_config
from causalab_concepts.core.file_io import write_bytes_atomically, write_json_atomically
from causalab_concepts.core.redaction import redact_error
from causalab_concepts.errors import InputError, require_choice
from causalab_concepts.integrations.causalab_hydra import artifacts, grid
from causalab_concepts.integrations.causalab_hydra.collection import COMPONENTS, GridPoint
from causalab_concepts.integrations.causalab_hydra.task_data import TaskData
from causalab_concepts.models.model_wrapper import ModelWrapper
from causalab_concepts.pipeline.results import Results
from causalab_concepts.pipeline.run_metadata import RunMetadata
from causalab_concepts.pipeline.settings import SubspaceConfig
from causalab_concepts.pipeline.stage_one import EncodedPairs, StageOne, run_stage_one
from causalab_concepts.report.html import render_report_page
from causalab_concepts.subspace.result import Subspace

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CellFit:
    """A cell's Stage 1 `results`, its `directory`, and the (n, k) `features` of the prompts."""

    results: StageOne
    directory: Path
    features: np.ndarray

    @property
    def subspace(self) -> Subspace:
        (subspace,) = self.results.subspaces.values()
        return subspace


class SubspaceAnalysis:
    """One run of the analysis, with the arguments that the host passes to its own methods."""

    def __init__(
        self, cfg: Any, analysis: Any, pipeline: Any, task: Any, dataset: list[Any], directory: Path
    ) -> None:
        self.cfg = cfg
        self.analysis = analysis
        self.task = task
        self.dataset = dataset
        self.directory = directory
        self.concept = str(task.intervention_variable)
        self.component = analysis.get("component_type", "residual_stream")
        require_choice("component_type", self.component, COMPONENTS)
        method_node = analysis.get(analysis.method) or OmegaConf.create()
        method_settings: Any = OmegaConf.to_container(method_node, resolve=True)
        self.data = TaskData(cfg, method_settings, task, dataset)
        self.network = ModelWrapper(pipeline.model, pipeline.tokenizer)
        self.positions = task.create_token_positions(pipeline)
        self.cells = grid.list_grid_cells(
            cfg, analysis, self.component, self.network, list(self.positions)
        )
        self.is_grid = len(self.cells) > 1 or self.component != "residual_stream"

    def _get_cell_directory(self, cell: GridPoint) -> Path:
        if not self.is_grid:
            return self.directory
        # The host takes whatever lies under layer_x_pos for the residual stream.
        parent = "layer_x_pos" if self.component == "residual_stream" else self.component
        return self.directory / parent / cell.name

    def fit_cells(self) -> tuple[dict[GridPoint, CellFit], dict[GridPoint, str]]:
        """Fit and write each cell. Return the fits, and why each other cell was skipped."""
        settings = {
            "method": self.analysis.method,
            "k_features": self.analysis.k_features,
            "options": self.data.options,
            "layers": self.cells[0].layer,
        }
        config = validate_config(SubspaceConfig, settings, Path())
        fits = {}
        skipped = {}
        for position in dict.fromkeys(cell.position for cell in self.cells):
            cells = [cell for cell in self.cells if cell.position == position]
            texts, encoded_cells = self.data.encode_at_position(
                self.network, self.positions[position], cells, self.component
            )
            for cell, encoded in encoded_cells.items():
                encoded_pairs = {self.concept: EncodedPairs(self.data.pairs, encoded.pairs)}
                try:
                    results = run_stage_one(encoded_pairs, config, self.cfg.seed)
                except InputError as error:
                    skipped[cell] = redact_error(error)
                    continue
                subspace = grid.correct_for_grid_search(
                    results.subspaces[self.concept], len(self.cells)
                )
                directory = self._get_cell_directory(cell)
                features = artifacts.write_cell(directory, subspace, encoded.prompts, texts)
                results = replace(results, subspaces={self.concept: subspace})
                fits[cell] = CellFit(results, directory, features)
        if not fits:
            raise InputError(next(iter(skipped.values())))
        return fits, skipped

    def write_metadata(
        self, cell: GridPoint, fit: CellFit, grid_results: dict[str, Any] | None
    ) -> dict[str, Any]:
        """Write the host's metadata.json for the best `cell`, and return its content."""
        site_fields = {"mode": "single", "layer": cell.layer, "token_position": cell.position}
        if grid_results:
            site_fields = {
                "mode": "grid",
                "layers": list(dict.fromkeys(point.layer for point in self.cells)),
                "token_positions": list(dict.fromkeys(point.position for point in self.cells)),
                "best_cell": grid_results["best_cell"],
            }
        task_config: Any = OmegaConf.to_container(self.cfg.task, resolve=True)
        task_config.pop("isometry", None)
        return artifacts.write_metadata(
            self.directory,
            fit.subspace,
            fit.directory,
            **site_fields,
            component_type=self.component,
            allow_rejected=bool(self.analysis.get("allow_rejected") or self.data.allow_rejected),
            model=self.cfg.model.name,
            task=self.cfg.task.name,
            task_config=task_config,
            n_train=self.cfg.task.n_train,
            seed=self.cfg.seed,
        )

    def write_report(self, cell: GridPoint, fit: CellFit, metadata: dict[str, Any]) -> None:
        run = RunMetadata.from_config({"title": f"{self.concept} at {cell.name}", **metadata})
        results = Results(run, fit.results)
        write_json_atomically(self.directory / "concept_results.json", results.to_dict())
        write_bytes_atomically(self.directory / "report.html", render_report_page(results).encode())

    def write_feature_plots(self, fit: CellFit) -> None:
        save_features_visualization(
            torch.from_numpy(fit.features),
            self.dataset,
            str(self.directory),
            self.concept,
            self.task.causal_model.embeddings or None,
            colormap=self.analysis.get("visualization", {}).get("colormap"),
            variable_values=[str(value) for value in self.task.intervention_values] or None,
            figure_format=resolve_figure_format_from_analysis(self.analysis),
            skip_3d=fit.subspace.k < 3,
        )


def _score_subspace(subspace: Subspace) -> tuple[bool, float]:
    """Return a sort key: any usable verdict first, and then the held-out separation."""
    return subspace.verdict != "none", subspace.diagnostics.alignment.separation


def run_subspace_analysis(
    cfg: Any, analysis: Any, pipeline: Any, task: Any, train_dataset: list[Any], out_dir: str
) -> dict[str, Any]:
    """Fit every cell and write the host's artifacts. The parameters have the host's names."""
    directory = Path(out_dir)
    run = SubspaceAnalysis(cfg, analysis, pipeline, task, train_dataset, directory)
    fits, skipped = run.fit_cells()
    subspaces = {cell: fit.subspace for cell, fit in fits.items()}
    best_cell = max(subspaces, key=lambda cell: _score_subspace(subspaces[cell]))
    best_fit = fits[best_cell]
    result = {"method": analysis.method, "k_features": best_fit.subspace.k, "output_dir": out_dir}
    if run.is_grid:
        result["grid_results"] = grid.write_grid_results(
            directory, subspaces, skipped, best_cell, analysis
        )
    result["metadata"] = run.write_metadata(best_cell, best_fit, result.get("grid_results"))
    save_counterfactual_examples(train_dataset, str(directory / "train_dataset.json"))
    run.write_report(best_cell, best_fit, result["metadata"])
    if best_fit.subspace.k > 1:
        run.write_feature_plots(best_fit)
    level = logging.WARNING if best_fit.subspace.verdict == "none" else logging.INFO
    logger.log(level, "%s at %s: %r", run.concept, best_cell.name, best_fit.subspace)
    return result
