"""The settings of a fit."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, get_args

from numpy.typing import ArrayLike

from causalab_concepts.data.pairs_spec import Scale
from causalab_concepts.effects.nuisance.interface import Nuisance
from causalab_concepts.effects.nuisance.registry import build_nuisance
from causalab_concepts.errors import InputError, require_choice

MIN_OVERLAP = 0.02


@dataclass(frozen=True)
class Options:
    """The options of `estimate_effect` and `double_ml`.

    Attributes:
        controls: "residual" adjusts for R and the covariates, for a direct effect. "covariates"
            does not adjust for R, for a total effect. "outcome" adjusts for R's prediction of Y,
            which needs less overlap.
        learner: "auto", which with `controls="residual"` also gives the effect of a real edit;
            "ridge", the paper's; another name; a scikit-learn estimator; or a pair (for Y, for Z).
            It is "auto" by default, and "ridge" if a penalty is given.
        scale: "binary" for a concept that a text has or lacks, or "graded" for one that comes in
            degrees; or one of them for each concept. Without it, the interval allows for both.
        learner_options: The keyword arguments of a learner that is given by name.
        penalty: A fixed ridge penalty, as scikit-learn's `alpha`; by default it is tuned.
        folds: The number of folds, or each row's fold as an (n,) or (repeats, n) array.
        repeats: The number of random splits to average over.
        pair_uncertainty: The learner that refits θ on half-samples of the pairs; "none" treats U as
            known.
        min_overlap: The fraction of Z's variance that the controls must leave, in its weakest
            direction.
        jobs: The maximum number of threads; -1 uses every core.
    """

    controls: Literal["residual", "covariates", "outcome"] = "residual"
    learner: Any = None
    scale: Scale | Mapping[str, Scale] | None = None
    learner_options: Mapping[str, Any] = field(default_factory=dict)
    penalty: float | None = None
    folds: int | ArrayLike = 5
    repeats: int = 1
    pair_uncertainty: Literal["ridge", "learner", "none"] = "ridge"
    min_overlap: float = MIN_OVERLAP
    seed: int = 0
    jobs: int | None = -1
    progress: bool = False

    def __post_init__(self) -> None:
        if self.learner is None:
            has_ridge_settings = self.penalty is not None or self.learner_options
            object.__setattr__(self, "learner", "ridge" if has_ridge_settings else "auto")
        if self.scale:
            self._require_edit_estimator_for_scale()
        require_choice("controls", self.controls, ("residual", "covariates", "outcome"))
        require_choice("pair_uncertainty", self.pair_uncertainty, ("ridge", "learner", "none"))
        if self.penalty is not None:
            self._require_ridge_for_penalty()

    def _require_edit_estimator_for_scale(self) -> None:
        if self.learner != "auto":
            raise InputError(f"`scale` needs `learner: auto`, got {self.learner!r}. Remove it.")
        if self.controls != "residual":
            raise InputError(
                f"`scale` needs `controls: residual`, got {self.controls!r}. Remove it."
            )

    def _require_ridge_for_penalty(self) -> None:
        if self.learner != "ridge":
            raise InputError(f"`penalty` needs `learner: ridge`, got {self.learner!r}. Remove it.")
        if self.controls == "covariates":
            raise InputError("`penalty` acts on R, which `controls: covariates` omits. Remove it.")
        if "penalty" in self.learner_options:
            raise InputError("`penalty` is given twice. Remove it from `learner_options`.")

    @classmethod
    def of(cls, keywords: Mapping[str, Any], excluded: tuple[str, ...] = ()) -> Options:
        """Return the options that `keywords` set. Those in `excluded` cannot act in this fit."""
        allowed_names = [option.name for option in fields(cls) if option.name not in excluded]
        for name in keywords:
            require_choice("option", name, allowed_names)
        return cls(**keywords)

    @property
    def real_edits(self) -> bool:
        """Whether `per_edit` comes from ψ, the effect of the pairs' own edits, and not from θ."""
        return self.learner == "auto" and self.controls == "residual"

    def resolve_scales(self, concepts: Collection[str]) -> dict[str, Scale]:
        """Return the scale of each of `concepts` for which one is declared."""
        scales: dict[str, Scale]
        if isinstance(self.scale, str):
            scales = dict.fromkeys(concepts, self.scale)
        else:
            scales = dict(self.scale or {})
        for concept, scale in scales.items():
            require_choice("concept with two sides in `scale`", concept, concepts)
            require_choice("scale", scale, get_args(Scale))
        return scales

    def build_learner(self) -> Nuisance:
        learner_options = dict(self.learner_options)
        if self.penalty is not None:
            learner_options["penalty"] = self.penalty
        return build_nuisance(self.learner, learner_options, self.seed, self.jobs)
