"""Steers a language model along paths on a manifold, and scores its output distributions."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import torch

from causalab_concepts.core.progress import create_progress_bar
from causalab_concepts.data.spans import Span
from causalab_concepts.errors import InputError, require_choice
from causalab_concepts.manifolds.behaviour import BehaviourManifold
from causalab_concepts.manifolds.fitting import fit_behaviour_manifold
from causalab_concepts.manifolds.geodesics import solve_pullback_geodesic
from causalab_concepts.manifolds.manifold import MODEL_FREE_GEOMETRIES, Manifold, Route
from causalab_concepts.manifolds.scores import (
    Isometry,
    PathScores,
    SteeredPath,
    compute_arc_length,
    compute_isometry,
    compute_teleportation,
    find_intermediate_values,
)
from causalab_concepts.manifolds.splines import compute_path_length
from causalab_concepts.manifolds.values import ConceptValues
from causalab_concepts.models.encoding.encoder import Encoder
from causalab_concepts.models.intervention.batch import InterventionBatch
from causalab_concepts.models.intervention.experiment import build_unpaired_experiment
from causalab_concepts.models.intervention.patches import Patch, build_pooled_token_patch
from causalab_concepts.models.intervention.readouts import AnswerLogProbabilities
from causalab_concepts.models.model_wrapper import ModelWrapper

GEOMETRIES = (*MODEL_FREE_GEOMETRIES, "pullback")
MAX_ENDPOINT_PAIRS = 70
MIN_UNSTEERED_ACCURACY = 0.5  # Below it, the scores are marked as exploratory.
MAX_TOTAL_ANSWER_PROBABILITY = 1.001  # 1, with a tolerance for rounding.


def _complete_distributions(answer_log_probabilities: np.ndarray) -> np.ndarray:
    """Return the answers' probabilities, with a last column for every other continuation."""
    probabilities = np.exp(answer_log_probabilities)
    totals = probabilities.sum(axis=-1, keepdims=True)
    if totals.max() > MAX_TOTAL_ANSWER_PROBABILITY:
        raise InputError(
            f"The probabilities of `answers` must sum to at most 1, got {totals.max():.3f}: one "
            "answer is a prefix of another. Add a final word or punctuation mark to each."
        )
    return np.concatenate([probabilities, np.maximum(1 - totals, 0)], axis=-1)


def _fit_behaviour_at_knots(probabilities: np.ndarray, values: ConceptValues) -> BehaviourManifold:
    """Return the behaviour manifold that has the intrinsic coordinates of `values`."""
    labels = values.knots[values.codes]
    periodic = [period or False for period in values.periods]
    if values.coordinate_count == 1:
        return fit_behaviour_manifold(probabilities, labels[:, 0], periodic)
    # A surface's knots may be in any order, and both manifolds are indexed by that of `values`.
    order = [tuple(knot) for knot in values.knots]
    return fit_behaviour_manifold(probabilities, labels, periodic, order=order)


def _compute_clamp_delta(
    basis: torch.Tensor, point: torch.Tensor, activations: torch.Tensor
) -> torch.Tensor:
    """Return what to add to `activations` to set their coordinates in `basis` to `point`."""
    basis = basis.to(activations)
    return (point.to(activations) - activations @ basis) @ basis.T


def _sample_endpoints(value_names: Sequence[Any], seed: int) -> list[tuple[Any, Any]]:
    """Return all pairs of values in order, or a random `MAX_ENDPOINT_PAIRS` of them."""
    all_pairs = list(combinations(value_names, 2))
    indices = np.random.default_rng(seed).permutation(len(all_pairs))[:MAX_ENDPOINT_PAIRS]
    return [all_pairs[index] for index in np.sort(indices)]


class PathExperiment:
    """A manifold, the texts that it was fitted on, and the answer that each value should give.

    Behaviour is the model's distribution over the answers and "anything else".

    Args:
        model: The causal language model whose activations the manifold was fitted on.
        answers: In the order of the manifold's values.
        prompts: How many of the texts, drawn with `seed`, are steered along each path.
        spans: Each text's character range, for span pooling.

    Examples:
        >>> answers = [f" {month}" for month in months]
        >>> paths = cc.PathExperiment(lm, year, dates.texts, answers, prompts=2)
        >>> paths.evaluate([("January", "June")], ["linear", "spline"], 5).table().geometry.tolist()
        ['linear', 'spline']
    """

    def __init__(
        self,
        model: Any,
        manifold: Manifold,
        texts: Iterable[str],
        answers: Sequence[str],
        *,
        prompts: int = 8,
        spans: Sequence[Span] | None = None,
        tokenizer: Any = None,
        max_length: int | None = None,
        seed: int = 0,
        progress: bool = False,
    ) -> None:
        values = manifold.values
        # Building a steering map checks that the manifold can be steered, and gives its site.
        steering_map = manifold.route(values.names[0], values.names[1]).at(0)
        (self.site,) = steering_map.sites
        assert manifold.source
        self.manifold = manifold
        self.progress = progress
        self.network = ModelWrapper.from_model(model, tokenizer, with_head=True)
        encoder = Encoder.like(manifold.source, self.network, max_length=max_length)
        all_prompts = encoder.tokenize(texts, spans)
        if len(all_prompts) != len(values.codes):
            raise InputError(
                f"`texts` must be the {len(values.codes)} texts that the manifold was fitted on, "
                f"got {len(all_prompts)}."
            )
        if len(answers) != len(values.names):
            raise InputError(
                f"`answers` must have one answer for each of the manifold's {len(values.names)} "
                f"values, got {len(answers)}."
            )
        self.readout = AnswerLogProbabilities(self.network, answers, 1)

        unsteered_experiment = build_unpaired_experiment(self.network, self.readout, all_prompts)
        unsteered_probabilities = _complete_distributions(unsteered_experiment.run_clean())
        predicted_codes = unsteered_probabilities[:, :-1].argmax(axis=1)
        self.accuracy = float((predicted_codes == values.codes).mean())
        self.behaviour = _fit_behaviour_at_knots(unsteered_probabilities, values)

        steered_indices = np.random.default_rng(seed).permutation(len(all_prompts))[:prompts]
        steered_prompts = [all_prompts[index] for index in steered_indices]
        self.experiment = build_unpaired_experiment(self.network, self.readout, steered_prompts)

    def probabilities(self, z: np.ndarray) -> np.ndarray:
        """Return (points, prompts, answers + 1) probabilities, clamping to each (points, k) `z`."""
        basis = torch.tensor(self.manifold.basis, dtype=torch.float32)
        points = torch.tensor(z, dtype=torch.float32)

        def build_clamp_patches(batch: InterventionBatch) -> list[Patch]:
            prompts = batch.prompts
            return [
                build_pooled_token_patch(
                    prompts, self.site, partial(_compute_clamp_delta, basis, point)
                )
                for point in points
            ]

        log_probabilities = self.experiment.run(build_clamp_patches, len(points))
        return _complete_distributions(log_probabilities[1:])

    def route(
        self, start: Any, end: Any, steps: int = 20, geometry: str = "spline", **options: Any
    ) -> Route:
        """Return the route between two values, as the manifold does, or by "pullback" geometry.

        The `options` of a pullback path are `epsilon` and `max_iterations`.
        """
        require_choice("geometry", geometry, GEOMETRIES)
        if geometry != "pullback":
            return self.manifold.route(start, end, steps, geometry, **options)
        start_knot = self.manifold.values.get_knot(start)
        end_knot = self.manifold.values.get_knot(end)
        points = solve_pullback_geodesic(
            self._compute_hellinger_coordinates,
            self.manifold.route(start, end, steps).z,
            self.behaviour.spline.sample_path(start_knot, end_knot, steps),
            self.manifold.spacing,
            **options,
        )
        return Route(self.manifold, points)

    def evaluate(
        self,
        endpoints: Sequence[tuple[Any, Any]] | None = None,
        geometries: Sequence[str] = MODEL_FREE_GEOMETRIES,
        steps: int = 20,
        seed: int = 0,
    ) -> PathScores:
        """Return scores for each geometry and pair of values: by default all, or 70 at random."""
        values = self.manifold.values
        if endpoints is None:
            endpoints = _sample_endpoints(values.names, seed)
        unsteered_probabilities = self.behaviour.compute_distributions(values.knots)
        isometry = compute_isometry(self.manifold, self.behaviour)
        rows = []
        paths = {}
        with create_progress_bar(
            "Following paths", len(endpoints), "pair", self.progress
        ) as progress_bar:
            for start, end in endpoints:
                start_index = values.get_index(start)
                end_index = values.get_index(end)
                intermediate_indices = find_intermediate_values(
                    self.manifold, start_index, end_index
                )
                behaviour_length = compute_arc_length(self.behaviour.spline, start_index, end_index)
                routes = [self.route(start, end, steps, geometry) for geometry in geometries]
                for geometry, path in zip(geometries, self._run_routes(routes), strict=True):
                    paths[start, end, geometry] = path
                    teleportation = compute_teleportation(
                        path.probabilities, unsteered_probabilities, intermediate_indices
                    )
                    path_length = compute_path_length(path.coordinates)
                    row = {
                        "start": str(start),
                        "end": str(end),
                        "values_between": len(intermediate_indices),
                        "geometry": geometry,
                        "off_manifold": self.behaviour.distance(path.probabilities).mean(),
                        "teleportation": teleportation,
                        "length_ratio": isometry.scale * path_length / behaviour_length,
                    }
                    rows.append(row)
                progress_bar.update()
        return self._build_path_scores(pd.DataFrame(rows), paths, isometry)

    def _compute_hellinger_coordinates(self, points: np.ndarray) -> np.ndarray:
        """Return the square root of the prompts' mean distribution at each of (n, k) `points`."""
        return np.sqrt(self.probabilities(points).mean(axis=1))

    def _run_routes(self, routes: Sequence[Route]) -> list[SteeredPath]:
        """Steer along `routes` of equally many steps in one run, and average over the prompts."""
        all_points = np.vstack([route.z for route in routes])
        mean_probabilities = self.probabilities(all_points).mean(axis=1)
        probabilities_by_route = np.split(mean_probabilities, len(routes))
        return [
            SteeredPath(route.z, probabilities)
            for route, probabilities in zip(routes, probabilities_by_route, strict=True)
        ]

    def _build_path_scores(
        self, rows: pd.DataFrame, paths: dict[tuple[Any, Any, str], SteeredPath], isometry: Isometry
    ) -> PathScores:
        subspace = self.manifold.subspace
        has_clean_subspace = subspace is not None and subspace.verdict == "clean"
        title = "Paths between the concept's values"
        if self.accuracy < MIN_UNSTEERED_ACCURACY or not has_clean_subspace:
            title += " (exploratory)"
        explanation = (
            f"Unsteered, the model prefers the right answer in {self.accuracy:.0%} of the texts. "
            "Off manifold is the mean Hellinger distance from the outputs that it gives unsteered. "
            "Teleportation is the share of the in-between values' probability that a path skips. "
            "A length ratio of 1 means that the path is as long as the behaviour that it spans."
        )
        figures = {
            "accuracy": self.accuracy,
            "isometry_spline": isometry.spline_correlation,
            "isometry_linear": isometry.linear_correlation,
            "scale": isometry.scale,
        }
        rows_by_distance = rows.groupby(["values_between", "geometry"], as_index=False)
        details = {"by distance": rows_by_distance.mean(numeric_only=True)}
        return PathScores(
            title,
            explanation,
            rows,
            "paths",
            figures,
            details,
            manifold=self.manifold,
            behaviour=self.behaviour,
            paths=paths,
        )
