"""Forward passes on a few tokens that show what a model supports, in place of a list of models.

A `check_*` function for a fast path compares it with a plain forward pass. It may raise if the
model rejects the call; `ModelWrapper` records that as a failure, with its reason.

Code inside an nnsight trace cannot bind variables of the enclosing function, so it appends its
results to a list.
"""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple, Protocol

import torch
from nnsight import Envoy
from torch import nn
from transformers import PreTrainedModel

from causalab_concepts.core.signatures import get_signature
from causalab_concepts.core.sites import Layer, Site
from causalab_concepts.errors import InputError
from causalab_concepts.models.architecture import (
    build_additive_mask,
    compute_selected_logits,
    get_hidden_states,
    get_no_cache_options,
    replace_hidden_states,
)
from causalab_concepts.models.check_result import PASSED, CheckResult
from causalab_concepts.models.hook_points import HookPoint, StateTransform
from causalab_concepts.models.packed_bert import ATTENTION_LAYOUTS, encode_packed_batch
from causalab_concepts.models.prefix_cache import PrefixCache, get_cache_argument_name
from causalab_concepts.models.tokenized_input import TokenizedInput
from causalab_concepts.models.tree_attention import BranchTree, use_branched_attention

# The relative error that counts as rounding, in units of the dtype's epsilon, and its upper limit.
TOLERANCE_IN_EPSILONS = 800
MAX_TOLERANCE = 0.03
MAX_CAUSAL_DIFFERENCE = 1e-5  # relative, between inputs that differ only in later tokens


class TraceableModel(Protocol):
    """The part of `ModelWrapper` that the checks use."""

    name: str
    model: PreTrainedModel
    root_envoy: Envoy
    backbone: Envoy

    @property
    def blocks(self) -> list[Envoy]: ...

    @property
    def device(self) -> torch.device: ...

    @property
    def pad_id(self) -> int: ...

    def get_envoy(self, module: nn.Module) -> Envoy: ...

    def get_hook_point(self, site: Site) -> HookPoint: ...

    def read_states(
        self, inputs: Mapping[str, Any], sites: Sequence[Site], reduce: StateTransform
    ) -> list[torch.Tensor]: ...


class ContextDependence(NamedTuple):
    """Whether a token's state ignores later tokens, and whether it ignores masked padding."""

    is_causal: bool
    ignores_padding: bool


def _read_layer_states(
    network: TraceableModel, layer: Layer, rows: list[list[int]], **extra_inputs: Any
) -> torch.Tensor:
    """Return the (rows, tokens, d) float32 residual stream at `layer`, for rows of token ids."""
    ids = torch.tensor(rows, device=network.device)
    inputs = {"input_ids": ids}
    for name, value in extra_inputs.items():
        inputs[name] = torch.as_tensor(value, device=ids.device)
    (states,) = network.read_states(inputs, [Site(layer)], torch.Tensor.float)
    if states.shape[:-1] != ids.shape:
        raise InputError(
            f"{network.name} does not keep one state for each token of each text, in that order, "
            "so its activations cannot be pooled. Choose another model."
        )
    return states


def _get_rounding_tolerance(network: TraceableModel) -> float:
    return min(TOLERANCE_IN_EPSILONS * torch.finfo(network.model.dtype).eps, MAX_TOLERANCE)


def _compare_with_plain_pass(
    network: TraceableModel, actual: torch.Tensor, expected: torch.Tensor
) -> CheckResult:
    relative_error = float((actual - expected).norm() / expected.norm())
    tolerance = _get_rounding_tolerance(network)
    if relative_error <= tolerance:
        return PASSED
    return CheckResult(
        f"the relative error against a plain forward pass is {relative_error:.2g}, above the "
        f"tolerance of {tolerance:.2g}"
    )


def has_per_token_output(network: TraceableModel, block: nn.Module) -> bool:
    """Return whether `block` outputs (rows, tokens, d) states, as one residual stream does."""
    ids = torch.tensor([[4, 5, 6, 7, 8], [9, 8, 7, 6, 5]], device=network.device)
    options = get_no_cache_options(network.backbone._module)
    shapes = []
    with torch.inference_mode(), network.backbone.trace(input_ids=ids, **options) as tracer:
        shapes.append(get_hidden_states(network.get_envoy(block).output).shape)
        tracer.stop()
    return shapes[0][:-1] == ids.shape


def has_post_norm(network: TraceableModel, site: Site) -> bool:
    """Return whether a normalisation layer of the block receives the site's states unchanged."""
    ids = torch.tensor([[4, 5, 6, 7, 8]], device=network.device)
    (site_states,) = network.read_states({"input_ids": ids}, [site], torch.Tensor.cpu)
    block = network.blocks[int(site.layer)]._module
    norm_inputs: list[torch.Tensor] = []

    def record_norm_input(_: nn.Module, arguments: tuple[Any, ...]) -> None:
        if arguments:
            norm_inputs.append(arguments[0].cpu().flatten())

    with ExitStack() as hooks:
        for module in block.modules():
            if "Norm" in type(module).__name__:
                hooks.enter_context(module.register_forward_pre_hook(record_norm_input))
        _read_layer_states(network, site.layer, ids.tolist())
    return any(torch.equal(norm_input, site_states.flatten()) for norm_input in norm_inputs)


def measure_context_dependence(network: TraceableModel) -> ContextDependence:
    """Compare the states of one prefix alone, before two different suffixes, and with padding."""
    token_ids = [token_id for token_id in range(12) if token_id != network.pad_id]
    prefix = token_ids[:5]
    layer: Layer = 0 if network.blocks else "last"
    unpadded = _read_layer_states(network, layer, [prefix])[0]
    rows = [prefix + token_ids[5:8], prefix + token_ids[8:], prefix + [network.pad_id] * 3]
    mask = [[1] * 8, [1] * 8, [1] * 5 + [0] * 3]
    states = _read_layer_states(network, layer, rows, attention_mask=mask)
    with_first_suffix, with_second_suffix, padded = states[:, : len(prefix)]
    suffix_effect = float((with_first_suffix - with_second_suffix).norm() / unpadded.norm())
    padding_effect = float((padded - unpadded).norm() / unpadded.norm())
    return ContextDependence(
        is_causal=suffix_effect <= MAX_CAUSAL_DIFFERENCE,
        ignores_padding=padding_effect <= _get_rounding_tolerance(network),
    )


def check_left_padding(network: TraceableModel) -> CheckResult:
    """Check that a prompt's states are unchanged by masked left padding, as `generate` adds it."""
    prompt = [4, 5, 6]
    expected = _read_layer_states(network, "last", [prompt])[0, 1:]
    inputs = {"attention_mask": [[0, 0, 1, 1, 1]]}
    if "position_ids" in get_signature(type(network.model).forward).parameters:
        inputs["position_ids"] = [[0, 0, 0, 1, 2]]
    padded_prompt = [network.pad_id] * 2 + prompt
    actual = _read_layer_states(network, "last", [padded_prompt], **inputs)[0, 3:]
    return _compare_with_plain_pass(network, actual, expected)


def check_component_site(network: TraceableModel, site: Site) -> CheckResult:
    """Check that an edit at `site` reaches the block's output, and that the stream bypasses it."""
    rows = [[4, 5, 6, 7, 8], [9, 8, 7, 6, 5]]
    clean = _read_layer_states(network, site.layer, rows)

    def replace_with_constant(states: torch.Tensor) -> torch.Tensor:
        constant = torch.linspace(-1, 1, states.shape[-1]).to(states)
        # The addition raises unless the site's states have the shape (rows, tokens, d).
        return constant.expand(len(rows), len(rows[0]), -1) + 0 * states

    try:
        with network.get_hook_point(site).register_edit(replace_with_constant):
            edited = _read_layer_states(network, site.layer, rows)
    except RuntimeError as error:
        return CheckResult.from_error(error)
    if torch.equal(edited, clean):
        return CheckResult("an edit does not reach the block's output")
    if (edited == edited[0, 0]).all():
        return CheckResult("an edit replaces the whole residual stream")
    return PASSED


def check_tree_masks(network: TraceableModel) -> CheckResult:
    """Check that two inputs with a common prefix can run as one tree, given positions and a mask.

    Models with ALiBi, or with no attention, raise.
    """
    expected = _read_layer_states(network, "last", [[4, 5, 8, 9]])[0, 2:]
    # The prefix (4, 5) has the two branches (6, 7) and (8, 9).
    is_visible = torch.ones(1, 6, 6, dtype=torch.bool).tril()
    is_visible[0, 4:, 2:4] = False
    tree_states = _read_layer_states(
        network,
        "last",
        [[4, 5, 6, 7, 8, 9]],
        attention_mask=build_additive_mask(is_visible, network.model.dtype),
        position_ids=[[0, 1, 2, 3, 2, 3]],
    )
    return _compare_with_plain_pass(network, tree_states[0, 4:], expected)


def check_forks(network: TraceableModel) -> CheckResult:
    """Check that a new suffix can attend to a prefix of an input's cached keys and values."""
    expected = _read_layer_states(network, "last", [[4, 5, 8, 9]])[0, 2:]
    backbone = network.backbone._module
    device = network.device
    cache_inputs = {get_cache_argument_name(backbone): PrefixCache(), "use_cache": True}
    # The suffix (8, 9) attends to itself, and to the first two of the four cached tokens.
    is_visible = torch.tensor([[[1, 1, 0, 0, 1, 0], [1, 1, 0, 0, 1, 1]]], device=device).bool()
    with torch.no_grad():
        backbone(input_ids=torch.tensor([[4, 5, 6, 7]], device=device), **cache_inputs)
        output = backbone(
            input_ids=torch.tensor([[8, 9]], device=device),
            position_ids=torch.tensor([[2, 3]], device=device),
            attention_mask=build_additive_mask(is_visible, network.model.dtype),
            **cache_inputs,
        )
    return _compare_with_plain_pass(network, get_hidden_states(output)[0], expected)


def check_branched_generation(network: TraceableModel) -> CheckResult:
    """Check that the model gives the same logits with the attention of branched generation."""
    model = network.model
    prompts = [(4, 5, 6, 7), (4, 8, 9, 5)]
    ids = torch.tensor(prompts, device=network.device)
    with torch.no_grad():
        expected = model(input_ids=ids).logits[:, -1].float()
        with use_branched_attention(model):
            tree = BranchTree(network.backbone._module, prompts, ids.to(model.dtype))
            actual = tree.extend_branches(model, tree.prompt_indices, ids[:, -1])
    return _compare_with_plain_pass(network, actual, expected)


def check_packing(network: TraceableModel) -> CheckResult:
    """Check that the model has BERT's layout, and that the packed pass gives its states."""
    backbone = network.backbone._module
    is_library_model = type(backbone).__module__.startswith("transformers.")
    if not is_library_model or not hasattr(backbone, "config"):
        return CheckResult("the backbone is not a model of the transformers library")
    if backbone.config.model_type not in ATTENTION_LAYOUTS:
        return CheckResult(f"the model type is not one of {', '.join(ATTENTION_LAYOUTS)}")
    rows = [[4, 5, 6, 7, 8], [9, 8, 7]]
    expected = torch.cat([_read_layer_states(network, "last", [row]).mean(dim=1) for row in rows])
    inputs = [TokenizedInput(tuple(row), 0, len(row), is_truncated=False) for row in rows]
    actual = torch.from_numpy(encode_packed_batch(backbone, inputs, ["last"]))
    return _compare_with_plain_pass(network, actual, expected)


def check_selected_logits(network: TraceableModel) -> CheckResult:
    """Check that whatever follows the output layer acts on each logit alike, and separately."""
    ids = torch.tensor([[4, 5, 6]], device=network.device)
    output_layer = network.get_envoy(network.model.get_output_embeddings())
    selected_logits = []
    with torch.no_grad():
        expected = network.model(input_ids=ids).logits[..., ids[0]].float()
        with network.root_envoy.trace(input_ids=ids):
            output_layer.skip(
                compute_selected_logits(output_layer._module, output_layer.input, ids[0])
            )
            selected_logits.append(network.root_envoy.output.logits)
    return _compare_with_plain_pass(network, selected_logits[0], expected)


def check_resumed_pass(network: TraceableModel) -> CheckResult:
    """Check that a pass can start from a late block's saved output, and skip all before it.

    Models whose later blocks reuse the keys and values of earlier ones raise.
    """
    ids = torch.tensor([[4, 5, 6, 7]], device=network.device)
    skipped_blocks = network.blocks[:-1]
    block_outputs = []
    final_states = []
    with torch.no_grad(), network.backbone.trace(input_ids=ids, use_cache=False):
        for block in skipped_blocks:
            block_outputs.append(block.output)
        final_states.append(get_hidden_states(network.backbone.output))
    with torch.no_grad(), network.backbone.trace(input_ids=ids, use_cache=False):
        for block, output in zip(skipped_blocks, block_outputs, strict=True):
            block.skip(replace_hidden_states(output, get_hidden_states(block_outputs[-1])))
        final_states.append(get_hidden_states(network.backbone.output))
    expected, actual = final_states
    return _compare_with_plain_pass(network, actual.float(), expected.float())
