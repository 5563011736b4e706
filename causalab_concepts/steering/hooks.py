"""Applies a map to the forward passes and generation of a user's own model."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial, wraps
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import nn

from causalab_concepts.core.signatures import get_signature
from causalab_concepts.core.sites import Scope, Site
from causalab_concepts.errors import InputError
from causalab_concepts.models.architecture import get_backbone, get_hidden_states
from causalab_concepts.models.fingerprints import require_same_model
from causalab_concepts.models.generation.scopes import (
    compute_scope_mask,
    includes_new_tokens,
    require_scope,
)
from causalab_concepts.models.hook_points import resolve_hook_point
from causalab_concepts.models.loading import unwrap_model
from causalab_concepts.models.model_wrapper import ModelWrapper
from causalab_concepts.models.nnsight_internals import clone_with_shared_weights
from causalab_concepts.steering.maps import SteeringMap
from causalab_concepts.steering.token_calibration import calibrate_on_tokens

CALIBRATION_REMEDY = (
    "Make it with ablate(subspace, model, tokenizer=...), or it may push the concept."
)
# Each uncalibrated map's calibrated version, so that `steer` calibrates it only once.
_CALIBRATED_MAPS = WeakKeyDictionary[SteeringMap, SteeringMap]()


@dataclass
class SteeringState:
    """The state of one `steer` block. `fired` counts the passes that edited each site."""

    steering_map: SteeringMap
    scope: Scope
    is_causal: bool
    fired: dict[Site, int] = field(default_factory=dict)
    # The prompt is known only inside `generate`. Elsewhere, every token counts as prompt.
    _prompt_length: int | None = None
    _prompt_attention_mask: torch.Tensor | None = None
    _pass_count: int = 0
    _cached_token_count: int = 0
    # (rows, 1) the position of each row's first token after its left padding.
    _text_starts: torch.Tensor | int = 0

    def _generate_with_prompt_tracking(
        self, original_generate: Callable[..., Any], *args: Any, **kwargs: Any
    ) -> Any:
        """Return the output of `original_generate`, during which the prompt's length is known."""
        prompt = _find_input_tensor(args, kwargs, ("inputs", "input_ids", "inputs_embeds"))
        self._prompt_length = 1 if prompt is None else prompt.shape[1]
        self._prompt_attention_mask = kwargs.get("attention_mask")
        self._pass_count = 0
        try:
            return original_generate(*args, **kwargs)
        finally:
            self._prompt_length = None
            self._prompt_attention_mask = None

    def _record_pass_inputs(
        self, parameter_names: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        """Record how many tokens the key-value cache holds, and where each row's padding ends."""
        inputs = dict(zip(parameter_names, args, strict=False))
        inputs.update(kwargs)
        self._pass_count += 1

        kv_cache: Any = inputs.get("cache", inputs.get("past_key_values"))
        self._cached_token_count = 0
        if hasattr(kv_cache, "get_seq_length"):
            self._cached_token_count = int(kv_cache.get_seq_length())

        mask = inputs.get("attention_mask")
        is_padding_mask = torch.is_tensor(mask) and mask.ndim == 2
        if not is_padding_mask:
            mask = self._prompt_attention_mask
        self._text_starts = 0 if mask is None else mask.long().argmax(dim=1, keepdim=True)

    def _infer_prompt_length(self, step: int, token_count: int) -> None:
        """Set the prompt's length from a pass of `token_count` tokens after `step` new ones."""
        self._pass_count = step + 1
        is_recurrent_step = step and self._cached_token_count == 0 and token_count == 1
        if is_recurrent_step:
            # The length is unknown. Any length puts this token after the prompt.
            self._prompt_length = 2
        else:
            self._prompt_length = self._cached_token_count + token_count - step

    def _edit_hidden_states(self, site: Site, hidden_states: torch.Tensor) -> torch.Tensor:
        """Return the (rows, tokens, d) `hidden_states`, mapped at the tokens in the scope."""
        row_count, token_count = hidden_states.shape[:2]
        if self._prompt_length and self._cached_token_count == 0:
            # A recurrent model keeps no count of tokens, so derive it from the number of passes.
            sequence_length = self._prompt_length + self._pass_count - 1
            self._cached_token_count = max(sequence_length - token_count, 0)
        start = self._cached_token_count
        prompt_end = self._prompt_length or start + token_count

        if start >= prompt_end:  # The usual step of generation, which needs no mask.
            if not includes_new_tokens(self.scope):
                return hidden_states
            self.fired[site] += 1
            return self.steering_map(hidden_states, site)

        device = hidden_states.device
        text_starts = torch.as_tensor(self._text_starts, device=device).reshape(-1, 1)
        # Beam search and sampling can run several rows for each prompt.
        text_starts = text_starts.repeat_interleave(row_count // len(text_starts), dim=0)
        is_edited = compute_scope_mask(
            self.scope,
            torch.arange(start, start + token_count, device=device),
            prompt_end=prompt_end,
            text_start=text_starts,
            is_causal=self.is_causal,
        )
        if is_edited.any():
            self.fired[site] += 1
        mapped_states = self.steering_map(hidden_states, site)
        return torch.where(is_edited[..., None], mapped_states, hidden_states)


@contextmanager
def steer(model: Any, steering_map: SteeringMap, scope: Scope = "both") -> Iterator[SteeringState]:
    """Apply the map to every forward pass and `generate` call of `model` inside the block.

    `scope` is "prompt", "generated" or "both". "generated" starts at the prompt's last token,
    whose hidden state predicts the first new one. A decoder's first token is never edited: its
    hidden state has a very large norm, and attention depends on it. It is an error if a layer of
    the map never fires.

    Args:
        model: A loaded transformers or nnsight model, on which the map was fitted.
        steering_map: The map to apply.

    Yields:
        A record whose `fired` counts the passes that edited each site.

    Examples:
        >>> with cc.steer(lm, cc.shift(praise, 2)):
        ...     steered = encoder.encode(pairs["negative"])
        >>> moved = praise.decompose(steered)[0] - praise.decompose(negative)[0]
        >>> round(float(moved.mean() / praise.typical_step()[0]), 2)
        2.0
    """
    if isinstance(model, ModelWrapper):
        module = model.refresh().model
        tokenizer = model.tokenizer
    else:
        module, tokenizer = unwrap_model(model)
    require_same_model(steering_map.source, module)
    if steering_map.waiting:
        if tokenizer is None and not module.name_or_path:
            warnings.warn(
                f"This model has no name to find a tokenizer by. {CALIBRATION_REMEDY}", stacklevel=3
            )
        else:
            steering_map = _get_calibrated_map(steering_map, model)

    state = _build_steering_state(module, steering_map, scope)
    backbone = get_backbone(module)
    parameter_names = _get_forward_parameter_names(backbone)

    # A function, not a bound method, so that a deep copy of the model shares `state`.
    def record_pass_inputs(_: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        state._record_pass_inputs(parameter_names, args, kwargs)

    with ExitStack() as hooks:
        input_hook = backbone.register_forward_pre_hook(record_pass_inputs, with_kwargs=True)
        hooks.enter_context(input_hook)
        for site in steering_map.sites:
            edit_site = partial(state._edit_hidden_states, site)
            hooks.enter_context(resolve_hook_point(module, site).register_edit(edit_site))
        if state.is_causal and hasattr(module, "generate"):
            hooks.enter_context(_track_generate_calls(module, state))
        yield state

    for site, fired_count in state.fired.items():
        if fired_count == 0:
            raise InputError(
                f"The map never fired at {site}. Run the model inside the `with` block, on "
                "more than one token."
            )


def steer_step(model: Any, steering_map: SteeringMap, scope: Scope = "both", step: int = 0) -> None:
    """Inside your own nnsight trace of `model`, apply the map to this invoke's pass.

    In `generate`, call it for each `step` of `tracer.iter`. It first reads the model's input, so
    call it before anything else in the pass; afterwards you can read from its last site on.

    Args:
        model: The nnsight model that is being traced.
        steering_map, scope: As for `steer`.
        step: The number of tokens generated so far.

    Examples:
        >>> from nnsight import TransformersModel
        >>> traced = TransformersModel(lm.name_or_path, task="text-generation", dispatch=True)
        >>> gaps = []
        >>> for dose in (0, 4):
        ...     with traced.trace("The meal was"):
        ...         cc.steer_step(traced, cc.shift(praise, dose))
        ...         gaps.append(traced.output.logits[0, -1, [2089, 922]].diff())  # good less bad
        >>> bool(gaps[1] > gaps[0])
        True
    """
    if steering_map.waiting:
        raise InputError(
            f"`steering_map` is not calibrated on the model's tokens. {CALIBRATION_REMEDY}"
        )
    if not hasattr(model, "interleaver"):
        raise InputError(
            f"`model` must be an nnsight model in a trace, got {type(model).__name__}. Elsewhere, "
            "use `steer`."
        )
    module, _ = unwrap_model(model)
    envoys = model.interleaver.envoys
    if step == 0:
        require_same_model(steering_map.source, module)
    state = _build_steering_state(module, steering_map, scope)

    backbone = get_backbone(module)
    args, kwargs = envoys[id(backbone)].inputs
    input_tensor = _find_input_tensor(args, kwargs, ("input_ids", "inputs_embeds"))
    assert input_tensor is not None
    row_count, token_count = input_tensor.shape[:2]
    state._record_pass_inputs(_get_forward_parameter_names(backbone), args, kwargs)
    state._infer_prompt_length(step, token_count)
    for site in steering_map.sites:
        hook_point = replace(resolve_hook_point(module, site), _shape=[row_count, token_count])
        envoy = envoys[id(hook_point.module)]
        value = getattr(envoy, hook_point.side)
        edited_value = hook_point.replace_states(value, partial(state._edit_hidden_states, site))
        setattr(envoy, hook_point.side, edited_value)


def _get_calibrated_map(steering_map: SteeringMap, model: Any) -> SteeringMap:
    if steering_map not in _CALIBRATED_MAPS:
        _CALIBRATED_MAPS[steering_map] = calibrate_on_tokens(steering_map, model)
    return _CALIBRATED_MAPS[steering_map]


def _build_steering_state(module: Any, steering_map: SteeringMap, scope: Scope) -> SteeringState:
    require_scope(scope)
    if module.config.is_encoder_decoder and scope == "generated":
        raise InputError(
            '`scope` cannot be "generated" for an encoder-decoder model: the map edits the '
            'encoder, which reads only the prompt. Use "prompt".'
        )
    fired = dict.fromkeys(steering_map.sites, 0)
    return SteeringState(steering_map, scope, _is_causal_model(module), fired)


@contextmanager
def _track_generate_calls(module: Any, state: SteeringState) -> Iterator[None]:
    """Wrap `module.generate` inside the block, so that `state` knows where each prompt ends."""
    instance_generate = vars(module).get("generate")
    tracked_generate = partial(state._generate_with_prompt_tracking, module.generate)
    module.generate = wraps(module.generate)(tracked_generate)
    try:
        yield
    finally:
        if instance_generate:
            module.generate = instance_generate
        else:
            del module.generate


def _is_causal_model(module: Any) -> bool:
    """Return whether the first token's hidden state is independent of the second token.

    A model that cannot generate is tested on a copy, without dropout.
    """
    if module.config.is_encoder_decoder:
        return False
    if module.can_generate():
        return True
    with torch.no_grad():
        input_ids = torch.tensor([[4, 5], [4, 6]], device=module.device)
        backbone = get_backbone(clone_with_shared_weights(module))
        first_token_states = get_hidden_states(backbone(input_ids=input_ids))[:, 0]
    return torch.allclose(first_token_states[0], first_token_states[1], atol=1e-5)


def _get_forward_parameter_names(backbone: nn.Module) -> list[str]:
    """Return the parameter names of `backbone.forward`, without `self`."""
    return list(get_signature(type(backbone).forward).parameters)[1:]


def _find_input_tensor(
    args: Sequence[Any], kwargs: Mapping[str, Any], keywords: Sequence[str]
) -> torch.Tensor | None:
    """Return a call's first positional argument, or else the first of `keywords` that is set."""
    if args and args[0] is not None:
        return args[0]
    for keyword in keywords:
        if kwargs.get(keyword) is not None:
            return kwargs[keyword]
    return None
