"""A pretrained sparse autoencoder (SAE) in SAELens's format: its loader and its encoder."""

import json
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from causalab_concepts.core.arrays import validate_matrix
from causalab_concepts.errors import InputError, require_choice

CONFIG_FILENAME = "cfg.json"
WEIGHTS_FILENAME = "sae_weights.safetensors"
ACTIVATION_FUNCTIONS = ("relu", "topk")
ARCHITECTURES = ("standard", "gated", "jumprelu", "topk")
NORMALIZATIONS = ("none", "constant_norm_rescale", "layer_norm")
LAYER_NORM_EPSILON = 1e-5
# The decoder's squared norm along the constant direction, relative to that along a random
# direction. It is about 1 for an autoencoder that was trained on uncentred activations.
MAX_CENTRED_NORM_RATIO = 0.05


@dataclass(frozen=True, eq=False)
class SparseAutoencoder:
    """`config` and `weights` have SAELens's keys. Each bias has shape (1, size)."""

    config: dict[str, Any]
    weights: dict[str, np.ndarray]

    @cached_property
    def expects_centred_input(self) -> bool:
        """Whether it was trained on a centred residual stream.

        SAELens does not always save that setting. It is then inferred from the decoder directions,
        which are nearly orthogonal to the constant direction after such training.
        """
        model_options = self.config.get("model_from_pretrained_kwargs") or {}
        saved_setting = model_options.get("center_writing_weights")
        if saved_setting is not None:
            return bool(saved_setting)
        decoder = self.weights["W_dec"]
        norm_ratio = (decoder.sum(axis=1) ** 2).sum() / (decoder**2).sum()
        return bool(norm_ratio < MAX_CENTRED_NORM_RATIO)

    def encode(self, activations: np.ndarray) -> np.ndarray:
        """Return the (n, features) feature activations, as SAELens's `encode` computes them."""
        weights = self.weights
        inputs = self._normalize_inputs(activations)
        if self.config["apply_b_dec_to_input"]:
            inputs = inputs - weights["b_dec"]
        projections = inputs @ weights["W_enc"]
        if self.config["architecture"] == "gated":
            magnitudes = np.maximum(projections * np.exp(weights["r_mag"]) + weights["b_mag"], 0)
            return magnitudes * (projections + weights["b_gate"] > 0)
        preactivations = projections + weights["b_enc"]
        if self.config.get("rescale_acts_by_decoder_norm"):
            preactivations *= np.linalg.norm(weights["W_dec"], axis=1)
        if self.config["architecture"] == "topk":
            k = self.config["k"]
            kth_largest = np.partition(preactivations, -k, axis=1)[:, [-k]]
            is_active = preactivations >= kth_largest
        else:
            is_active = preactivations > weights.get("threshold", 0)
        return np.maximum(preactivations, 0) * is_active

    def _normalize_inputs(self, activations: np.ndarray) -> np.ndarray:
        inputs = activations.astype(np.float32)
        normalization = self.config["normalize_activations"]
        # TransformerLens can centre the residual stream, and transformers does not.
        if self.expects_centred_input or normalization == "layer_norm":
            inputs = inputs - inputs.mean(axis=1, keepdims=True)
        if normalization == "layer_norm":
            return inputs / (inputs.std(axis=1, ddof=1, keepdims=True) + LAYER_NORM_EPSILON)
        if normalization == "constant_norm_rescale":
            return inputs * inputs.shape[1] ** 0.5 / np.linalg.norm(inputs, axis=1, keepdims=True)
        return inputs


def load_autoencoder(path: str | Path) -> SparseAutoencoder:
    """Return the autoencoder in the directory `path`. It is cached until its weights change."""
    directory = Path(path)
    try:
        modification_time = (directory / WEIGHTS_FILENAME).stat().st_mtime_ns
        return _read_autoencoder(directory.resolve(), modification_time)
    except (OSError, json.JSONDecodeError, SafetensorError) as error:
        raise InputError(
            f"Cannot read the autoencoder: {error}. `path` must be a directory with "
            f"{CONFIG_FILENAME} and {WEIGHTS_FILENAME}."
        ) from error


@lru_cache(maxsize=1)
def _read_autoencoder(directory: Path, _modification_time: int) -> SparseAutoencoder:
    """The modification time only serves as a part of the cache key."""
    config = _read_config(directory / CONFIG_FILENAME)
    weights = _read_weights(directory / WEIGHTS_FILENAME)
    return SparseAutoencoder(config, weights)


def _read_config(path: Path) -> dict[str, Any]:
    """Return the validated config, with the layouts of all SAELens releases merged into one."""
    saved_config = json.loads(path.read_bytes())
    defaults = {"architecture": "standard", "apply_b_dec_to_input": True}
    metadata = saved_config.get("metadata") or {}
    config = defaults | saved_config | metadata
    config["normalize_activations"] = config.get("normalize_activations") or "none"
    activation_function = config.get("activation_fn_str") or config.get("activation_fn") or "relu"
    if activation_function == "topk":  # as releases before 6.0 saved it
        config |= {"architecture": "topk", **config["activation_fn_kwargs"]}
    if config.get("signed"):
        activation_function = "signed"
    require_choice("SAE activation", activation_function, ACTIVATION_FUNCTIONS)
    require_choice("SAE type", config["architecture"], ARCHITECTURES)
    require_choice("SAE normalisation", config["normalize_activations"], NORMALIZATIONS)
    return config


def _read_weights(path: Path) -> dict[str, np.ndarray]:
    with safe_open(path, "pt") as file:  # through torch, because NumPy has no bfloat16
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    return {
        name: validate_matrix(tensor.reshape(-1, tensor.shape[-1]), name)
        for name, tensor in tensors.items()
    }
