"""The partialling-out score: θ, and inference on linear functionals of it (§7.2)."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from causalab_concepts.effects.design.design import Design
from causalab_concepts.effects.inference.covariance import compute_sampling_covariance
from causalab_concepts.effects.inference.estimate import Estimate
from causalab_concepts.effects.inference.significance import (
    compute_satterthwaite_df,
    compute_wald_p_value,
)
from causalab_concepts.effects.partially_linear.half_samples import HalfSampleFits


@dataclass(frozen=True)
class LinearFunctional:
    """The q quantities `weights` @ θ.

    Attributes:
        weights: (q, K) weights under the basis from all the pairs.
        half_weights: (splits, 2, q, K) weights under the basis from each half of the pairs.
    """

    weights: np.ndarray
    half_weights: np.ndarray

    def apply_contrasts(self, contrast_matrix: np.ndarray) -> LinearFunctional:
        """Return the r linear combinations of the quantities in (r, q) `contrast_matrix`."""
        return LinearFunctional(contrast_matrix @ self.weights, contrast_matrix @ self.half_weights)


class CovarianceComponents(NamedTuple):
    """The (q, q) covariances from sampling the observations, and from sampling the pairs."""

    observations: np.ndarray
    pairs: np.ndarray


@dataclass(frozen=True)
class ResidualRegression:
    """The weighted regression of Ỹ on Z̃ (§7.2), averaged over repeated sample splits.

    Attributes:
        theta: (K,) coefficients, in outcome units for each unit of a coordinate.
        theta_by_split: (repeats, K) each split's coefficients.
        sampling_covariance: (K, K) mean of the splits' covariances plus the covariance of their
            estimates, times the variance inflation.
        df: The degrees of freedom of that covariance.
        halves: Refits on half-samples of the pairs, or None if the subspace is treated as known.
    """

    theta: np.ndarray
    theta_by_split: np.ndarray
    sampling_covariance: np.ndarray
    df: float
    halves: HalfSampleFits | None

    @classmethod
    def fit(
        cls,
        residuals: np.ndarray,
        design: Design,
        halves: HalfSampleFits | None = None,
        inflation: float = 1,
    ) -> ResidualRegression:
        """Return the regression for (repeats, n, 1 + K) `residuals`: Ỹ, then Z̃."""
        split_thetas = []
        split_covariances = []
        for split_residuals in residuals:
            y_residuals = split_residuals[:, 0]
            z_residuals = split_residuals[:, 1:]
            weighted_z = z_residuals * design.weights[:, None]
            outcome_weights = weighted_z @ np.linalg.inv(weighted_z.T @ z_residuals)
            split_theta = y_residuals @ outcome_weights
            errors = y_residuals - z_residuals @ split_theta
            covariance, df = compute_sampling_covariance(outcome_weights * errors[:, None], design)
            split_thetas.append(split_theta)
            split_covariances.append(covariance)
        theta_by_split = np.array(split_thetas)
        theta = theta_by_split.mean(axis=0)
        deviations = theta_by_split - theta
        between_split_covariance = deviations.T @ deviations / len(deviations)
        covariance = np.mean(split_covariances, axis=0) + between_split_covariance
        return cls(theta, theta_by_split, inflation * covariance, df, halves)

    def compute_observation_and_pair_covariances(
        self, functional: LinearFunctional
    ) -> CovarianceComponents:
        """Return the two components of the covariance of the functional's q quantities."""
        weights = functional.weights
        observation_covariance = weights @ self.sampling_covariance @ weights.T
        if self.halves is None:
            pair_covariance = np.zeros_like(observation_covariance)
        else:
            pair_covariance = self.halves.compute_pair_covariance(
                weights, functional.half_weights, observation_covariance
            )
        return CovarianceComponents(observation_covariance, pair_covariance)

    def estimate_functional(self, functional: LinearFunctional) -> list[Estimate]:
        """Return an estimate, with its pointwise interval, for each of the q quantities."""
        estimates = []
        for selector in np.eye(len(functional.weights)):
            quantity = functional.apply_contrasts(selector[None])
            value = (quantity.weights @ self.theta).item()
            covariances = self.compute_observation_and_pair_covariances(quantity)
            observation_variance = covariances.observations.item()
            pair_variance = covariances.pairs.item()
            df = self._compute_total_df(observation_variance, pair_variance)
            estimates.append(Estimate.from_variance(value, observation_variance, df, pair_variance))
        return estimates

    def compute_joint_p_value(self, functional: LinearFunctional) -> float:
        """Return the p-value of Wald's F test that all the q quantities are zero."""
        covariances = self.compute_observation_and_pair_covariances(functional)
        values = functional.weights @ self.theta
        df = self._compute_total_df(np.trace(covariances.observations), np.trace(covariances.pairs))
        return compute_wald_p_value(values, covariances.observations + covariances.pairs, df)

    def _compute_total_df(self, observation_variance: float, pair_variance: float) -> float:
        if self.halves is None or not pair_variance:
            return self.df
        return compute_satterthwaite_df(
            (observation_variance, self.df), (pair_variance, self.halves.df)
        )


def compute_variance_inflation(
    residuals: np.ndarray, instruments: np.ndarray, design: Design
) -> float:
    """Return the ratio of θ's variance to the first-order DML formula, and at least 1.

    That formula omits the noise of the nuisance fits, and is a third too small with six rows for
    each dimension. With a linear smoother, θ is a weighted sum of the outcomes, and `instruments`
    give its weights exactly. Out-of-fold errors are slightly too large, so the ratio is
    conservative.

    Args:
        residuals: (repeats, n, 1 + K) Ỹ, then Z̃.
        instruments: (repeats, n, K) each outcome's coefficient in Z̃ᵀỸ, over its row's weight.
    """
    first_order_fit = ResidualRegression.fit(residuals, design)
    weights = design.weights[:, None]
    z_residuals = residuals[:, :, 1:]
    z_grams = design.compute_gram(z_residuals)
    outcome_weights = (instruments * weights) @ np.linalg.inv(z_grams)
    errors = residuals.mean(axis=0) @ np.r_[1, -first_order_fit.theta]
    influence = outcome_weights.mean(axis=0) * errors[:, None]
    exact_covariance, _ = compute_sampling_covariance(influence, design)
    first_order_precision = np.linalg.pinv(first_order_fit.sampling_covariance, hermitian=True)
    ratio = np.trace(first_order_precision @ exact_covariance) / len(exact_covariance)
    return max(float(ratio), 1)


def build_pseudo_residuals(
    outcome_weights: np.ndarray, errors: np.ndarray, design: Design
) -> np.ndarray:
    """Return an (n, 1 + K) Ỹ and Z̃ whose regression reproduces the estimator `outcome_weights`ᵀ y.

    Args:
        outcome_weights: (n, K) weights of a linear estimator.
        errors: (n,) the outcome minus its prediction, which the regression takes as its noise.
    """
    representers = outcome_weights / design.weights[:, None]
    z_residuals = representers @ np.linalg.pinv(representers.T @ outcome_weights, hermitian=True)
    predictions = design.center_columns(design.outcome) - errors
    explained = z_residuals @ (outcome_weights.T @ predictions)
    return np.column_stack([explained + errors, z_residuals])
