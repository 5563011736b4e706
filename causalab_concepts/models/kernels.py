"""oneDNN linear layers for the CPU, equal to torch's default kernel up to rounding.

The kernel depends on the processor and the dtype alone, so one machine always rounds the same way.
"""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, cached_property
from typing import Any

import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from causalab_concepts.models.check_result import PASSED, CheckResult, run_check
from causalab_concepts.models.nnsight_internals import has_only_nnsight_forward
from causalab_concepts.models.patching import override_attribute

MAX_PREPACKED_BYTES = 2e9  # prepacking holds a second copy of the weights
PREPACK_ROW_COUNT_HINT = 256
KERNEL_TOLERANCE = 1e-3  # absolute, for sums of 768 products of standard normal values
TIMING_REPEAT_COUNT = 6


def _apply_onednn_linear(
    inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None
) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


def _prepack_weight(weight: torch.Tensor) -> torch.Tensor:
    """Return a copy of `weight` in oneDNN's blocked memory layout."""
    return torch.ops.mkldnn._reorder_linear_weight(weight.detach(), PREPACK_ROW_COUNT_HINT)


def _compare_onednn_with_default() -> CheckResult:
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(256, 768, generator=generator)
    weight = torch.randn(768, 768, generator=generator)
    expected = inputs @ weight.T
    for kernel_weight in (weight, _prepack_weight(weight)):
        actual = _apply_onednn_linear(inputs, kernel_weight, None)
        if not torch.allclose(actual, expected, atol=KERNEL_TOLERANCE, rtol=0):
            return CheckResult("oneDNN's product differs from that of the default kernel")
    return PASSED


@cache
def check_onednn_accuracy() -> CheckResult:
    """Check that oneDNN gives the default kernel's product. Its operators are private to torch."""
    return run_check(_compare_onednn_with_default)


def is_amd_with_avx512() -> bool:
    """Return whether the CPU has AVX-512 that MKL, the default kernel, does not use."""
    capabilities = torch.cpu.get_capabilities()
    return "AMD" in capabilities.get("cpu_name", "") and capabilities.get("avx512_f", False)


def has_native_bfloat16(device: torch.device) -> bool:
    """Return whether `device` multiplies in bfloat16 natively, and so faster than in float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def check_onednn_applies(device: torch.device, dtype: torch.dtype) -> CheckResult:
    """Check that oneDNN should replace the default kernel for weights of `dtype` on `device`."""
    if device.type != "cpu":
        return CheckResult("the weights are not on the CPU")
    if dtype == torch.bfloat16:
        if has_native_bfloat16(device) and torch.ops.mkldnn._is_mkldnn_bf16_supported():
            return PASSED
        return CheckResult("the CPU has no native bfloat16")
    if dtype != torch.float32:
        return CheckResult("the weights are neither float32 nor bfloat16")
    if not is_amd_with_avx512():
        return CheckResult("the CPU is not an AMD processor with AVX-512")
    return check_onednn_accuracy()


def measure_flops_per_second(device: str = "cpu") -> float:
    """Return the throughput of the float32 linear layer on `device`, for estimates of run time."""
    inputs = torch.ones(1024, 768, device=device)
    weight = torch.ones(3072, 768, device=device)
    uses_onednn = check_onednn_applies(weight.device, weight.dtype).has_passed
    apply_linear = _apply_onednn_linear if uses_onednn else nn.functional.linear
    durations = []
    for _ in range(TIMING_REPEAT_COUNT):
        start_time = time.perf_counter()
        apply_linear(inputs, weight, None)[0, 0].item()  # `item` waits for an accelerator
        durations.append(time.perf_counter() - start_time)
    return 2 * inputs.numel() * len(weight) / min(durations)


class _FrozenLinearFunction(torch.autograd.Function):
    """oneDNN's linear layer with a gradient for its input alone: nothing here trains weights."""

    @staticmethod
    def forward(
        context: Any, inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None
    ) -> torch.Tensor:
        context.weight = weight
        return _apply_onednn_linear(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return _apply_onednn_linear(gradients[0], context.weight.T, None), None, None


class OneDnnLinear(nn.Module):
    """A linear layer that runs on oneDNN, and shares its parameters with `original`.

    oneDNN reorders the weight for every product. With `prepack`, the first reordered copy is
    reused, so later changes of the weight are not seen.
    """

    def __init__(self, original: Any, prepack: bool = False) -> None:
        super().__init__()
        self.weight = original.weight
        self.bias = original.bias
        self.dtype = self.weight.dtype
        self.is_prepacked = prepack
        self.is_transposed: bool = isinstance(original, Conv1D)
        if isinstance(original, OneDnnLinear):
            self.is_transposed = original.is_transposed

    @property
    def _linear_weight(self) -> torch.Tensor:
        """The weight with shape (outputs, inputs), as in `nn.Linear`."""
        return self.weight.T if self.is_transposed else self.weight

    @cached_property
    def _prepacked_weight(self) -> torch.Tensor:
        return _prepack_weight(self._linear_weight)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if inputs.dtype != self.dtype or not inputs.is_cpu:
            return nn.functional.linear(inputs, self._linear_weight, self.bias)
        if inputs.requires_grad:
            return _FrozenLinearFunction.apply(inputs, self._linear_weight.detach(), self.bias)
        with torch.no_grad():
            weight = self._prepacked_weight if self.is_prepacked else self._linear_weight
            return _apply_onednn_linear(inputs, weight, self.bias)


def _has_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


def _is_unquantized_linear(module: Any) -> bool:
    return type(module) in (nn.Linear, Conv1D) and type(module.weight) is nn.Parameter


def is_plain_linear(module: Any) -> bool:
    """Return whether `module` does nothing but apply its own `weight` and `bias`."""
    if type(module) not in (nn.Linear, OneDnnLinear):
        return False
    return type(module.weight) is nn.Parameter and not _has_hooks(module)


def _is_replaceable_linear(module: nn.Module) -> bool:
    """Return whether replacing `module` would lose nothing that the user has attached to it."""
    is_customized = _has_hooks(module) or "forward" in vars(module)
    return _is_unquantized_linear(module) and not is_customized


def install_onednn_layers(model: nn.Module) -> CheckResult:
    """Replace the linear layers of `model`, which must be our own clone, where oneDNN applies.

    The result has passed if `model` has any oneDNN layer afterwards.
    """
    result = CheckResult("the model has no replaceable linear layer")
    for parent in list(model.modules()):
        if type(parent).__module__.startswith("peft.") or hasattr(parent, "lora_A"):
            continue  # adapters inspect their base layers
        children: dict[str, Any] = dict(parent.named_children())
        for name, child in children.items():
            if not _is_replaceable_linear(child):
                continue
            result = check_onednn_applies(child.weight.device, child.weight.dtype)
            if result.has_passed:
                setattr(parent, name, OneDnnLinear(child))
    if any(isinstance(module, OneDnnLinear) for module in model.modules()):
        return PASSED
    return result


def _can_prepack_layer(module: Any) -> bool:
    if not has_only_nnsight_forward(module):
        return False
    if type(module) is OneDnnLinear:
        return module.weight.is_cpu
    if not _is_unquantized_linear(module):
        return False
    return module.weight.is_cpu and module.weight.dtype == torch.float32


@contextmanager
def prepack_linear_weights(model: nn.Module) -> Iterator[CheckResult]:
    """Run the linear layers of `model`, our own clone, on prepacked weights inside the block.

    A product with few rows, as in generation, spends much of its time reordering the weight. The
    yielded result says whether prepacking applies.
    """
    layers = [module for module in model.modules() if _can_prepack_layer(module)]
    if not layers:
        result = CheckResult("the model has no float32 linear layer on the CPU")
    elif sum(weight.nbytes for weight in model.parameters()) > MAX_PREPACKED_BYTES:
        result = CheckResult(f"the weights take more than {MAX_PREPACKED_BYTES / 1e9:g} GB")
    else:
        result = check_onednn_accuracy()
    with ExitStack() as overrides:
        if result.has_passed:
            for layer in layers:
                prepacked_layer = OneDnnLinear(layer, prepack=True)
                overrides.enter_context(
                    override_attribute(layer, "forward", prepacked_layer.forward)
                )
        yield result
