"""Identifies a model: approximately for compatibility checks, and exactly for the cache."""

import hashlib
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel

from causalab_concepts.core.model_identity import ModelIdentity, WeightFingerprint
from causalab_concepts.errors import InputError
from causalab_concepts.models.architecture import find_blocks, get_backbone
from causalab_concepts.models.nnsight_internals import get_unwrapped_forward

SAMPLES_PER_TENSOR = 2048
SAMPLES_PER_EMBEDDING_ROW = 8
SAMPLES_PER_DIAGONAL = 64
# Hooks from these packages move or record tensors, and change no value.
VALUE_PRESERVING_HOOK_PACKAGES = ("transformers.", "accelerate.", "nnsight.", f"{__package__}.")
# The attributes with which PEFT marks the active adapters.
ADAPTER_ATTRIBUTES = ("_active_adapter", "_disable_adapters", "merged_adapters", "scaling")


def _compute_short_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def is_pooler_weight(name: str) -> bool:
    """Return whether `name` is in the pooler, which is unused, and random if it was not saved."""
    return "pooler" in name


def _describe_adapter_state(module: nn.Module) -> str:
    attributes = vars(module)
    if "_active_adapter" not in attributes:
        return ""
    return repr([attributes[name] for name in ADAPTER_ATTRIBUTES if name in attributes])


def _serialize_adapter_states(model: nn.Module) -> bytes:
    return "".join(map(_describe_adapter_state, model.modules())).encode()


def compute_weights_digest(model: PreTrainedModel) -> str:
    """Return a digest of the diagonals of the blocks' matrices: all that format 1 recorded."""
    module = find_blocks(model) or get_backbone(model)
    diagonals = []
    for parameter in module.parameters():
        if parameter.ndim == 2:
            diagonal = parameter.detach().diagonal()[:SAMPLES_PER_DIAGONAL]
            diagonals.append(diagonal.to("cpu", torch.bfloat16))
    return _compute_short_digest(torch.cat(diagonals).float().numpy().tobytes())


def _sample_weight(weight: torch.Tensor, is_embedding: bool) -> torch.Tensor:
    """Return a float32 sample of `weight` on the CPU. It covers every row of an embedding."""
    if is_embedding:
        sample = weight[:, :SAMPLES_PER_EMBEDDING_ROW]
    else:
        odd_stride = (weight.numel() // SAMPLES_PER_TENSOR) | 1
        sample = weight.flatten()[::odd_stride]
    return sample.to("cpu", torch.float32)


def compute_weight_fingerprint(model: PreTrainedModel) -> WeightFingerprint:
    """Return a digest of the signs of sampled weights and of the adapters, and a sum of log norms.

    Rounding to another precision keeps every sign, and training changes some.
    """
    backbone = get_backbone(model)
    embedding_ids = {
        id(module.weight) for module in backbone.modules() if isinstance(module, nn.Embedding)
    }
    sign_bytes = []
    log_norm_sum = 0.0
    for name, weight in backbone.named_parameters():
        if is_pooler_weight(name):
            continue
        sample = _sample_weight(weight.detach(), id(weight) in embedding_ids)
        sign_bytes.append(sample.signbit().numpy().tobytes())
        log_norm_sum += float(sample.norm().add(1e-3).log())
    sign_digest = _compute_short_digest(b"".join(sign_bytes) + _serialize_adapter_states(backbone))
    return WeightFingerprint(signs=sign_digest, size=log_norm_sum)


def compute_full_digest(model: PreTrainedModel) -> str:
    """Return a digest of the configuration, every weight of the backbone, and the adapters."""
    digest = hashlib.sha256(model.config.to_json_string().encode())
    for name, tensor in get_backbone(model).state_dict().items():
        if torch.is_tensor(tensor) and not is_pooler_weight(name):
            tensor_bytes = tensor.cpu().contiguous().flatten().view(torch.uint8)
            digest.update(tensor_bytes.numpy().data)
    digest.update(_serialize_adapter_states(model))
    return digest.hexdigest()


def require_same_model(source: ModelIdentity, model: PreTrainedModel) -> None:
    """Raise unless `model` has the weights and adapters that `source` records."""
    model_fields = {
        "model": model.name_or_path,
        "revision": None,
        "weights": compute_weights_digest(model),
        "sketch": compute_weight_fingerprint(model),
    }
    actual = source.model_copy(update=model_fields)
    if not source.has_same_model(actual):
        raise InputError(
            f"This was fitted on {source.model}, and the model given has other weights or "
            f"adapters ({actual.weights}). Use the same model, or fit it again."
        )


def has_external_hooks(model: nn.Module) -> bool:
    """Return whether a hook that no digest covers, such as steering, may change activations."""
    for module in model.modules():
        for hook in (*module._forward_hooks.values(), *module._forward_pre_hooks.values()):
            hook_module_name = getattr(hook, "__module__", None) or ""
            if not hook_module_name.startswith(VALUE_PRESERVING_HOOK_PACKAGES):
                return True
    return False


def snapshot_module_state(model: PreTrainedModel) -> list[Any]:
    """Return a value that changes whenever a clone with shared weights becomes out of date."""
    snapshot: list[Any] = [
        model.config.to_dict(),
        model.config._attn_implementation,
        repr(getattr(model, "generation_config", None)),
    ]
    for module in model.modules():
        hook_ids = (*module._forward_hooks, *module._forward_pre_hooks)
        tensor_states = [
            (id(tensor), getattr(tensor, "dtype", None), getattr(tensor, "device", None))
            for tensor in (*module._parameters.values(), *module._buffers.values())
        ]
        forward = get_unwrapped_forward(module)
        adapter_state = _describe_adapter_state(module)
        snapshot.append((id(module), hook_ids, forward, adapter_state, tensor_states))
    return snapshot
