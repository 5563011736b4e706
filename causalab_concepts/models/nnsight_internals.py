"""All code that depends on how nnsight instruments a module. Review it when upgrading nnsight.

nnsight permanently replaces the `forward` of each module that it wraps with a `Controller`. It
stores the replaced function in the module's `STATE` attribute, as `original`, and the controller
calls that attribute's `body`.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from types import MethodType
from typing import Any

from nnsight.intervention.source import STATE, Controller
from torch import nn


def has_only_nnsight_forward(module: nn.Module) -> bool:
    """Return whether nnsight has wrapped the class's own `forward`, and nothing else has."""
    state = vars(module).get(STATE)
    if not state or not isinstance(vars(module).get("forward"), Controller):
        return False
    return state.original is type(module).forward


def get_unwrapped_forward(module: nn.Module) -> Callable[..., Any] | None:
    """Return the function that nnsight wrapped, or else the instance's own `forward`, if any."""
    state = vars(module).get(STATE)
    return state.original if state else vars(module).get("forward")


def clone_with_shared_weights[M: nn.Module](model: M) -> M:
    """Return a copy of the module tree, in evaluation mode, that shares the tensors of `model`.

    nnsight and our kernels modify modules permanently, so they are only ever applied to a clone.
    """
    shared_objects: dict[int, Any] = {}
    for tensor in (*model.parameters(), *model.buffers()):
        shared_objects[id(tensor)] = tensor
    for module in model.modules():
        for value in vars(module).values():
            # On the first forward pass, bitsandbytes moves a weight's scales into this object.
            if type(value).__name__ == "MatmulLtState":
                shared_objects[id(value)] = value
    clone = copy.deepcopy(model, shared_objects)
    for module in clone.modules():
        if has_only_nnsight_forward(module):
            del vars(module)[STATE]
            del vars(module)["forward"]
    return clone.eval()


@contextmanager
def transform_forward_output(module: nn.Module, transform: Callable[[Any], Any]) -> Iterator[None]:
    """Apply `transform` inside `module.forward`, so that nnsight's traces and all hooks see it."""
    state = vars(module).get(STATE)
    instance_forward = vars(module).get("forward")
    is_active = True
    if state:
        previous_body = state.body
        previous_original = state.original

    @wraps(type(module).forward)
    def forward(self: nn.Module, *arguments: Any, **options: Any) -> Any:
        # A clone of the module gets this function too, and must run on its own submodules.
        is_clone = self is not module
        if state:
            previous_forward = previous_original if is_clone else previous_body
            output = previous_forward(self, *arguments, **options)
        elif is_clone or instance_forward is None:
            output = type(self).forward(self, *arguments, **options)
        else:
            output = instance_forward(*arguments, **options)
        return transform(output) if is_active else output

    bound_forward = MethodType(forward, module)
    if state:
        state.body = forward
        state.original = forward
    else:
        module.forward = bound_forward
    try:
        yield
    finally:
        is_active = False
        if state:
            state.body = previous_body
            state.original = previous_original
        elif vars(module).get("forward") is bound_forward:
            del module.forward
            if instance_forward:
                module.forward = instance_forward
