"""A private, traceable clone of a model, with its tokenizer and its capabilities."""

import copy
import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, TypedDict

import torch
from nnsight import Envoy, NNsight
from torch import nn
from transformers import PreTrainedModel

from causalab_concepts.core.model_identity import WeightFingerprint
from causalab_concepts.core.sites import Site, sort_distinct_sites
from causalab_concepts.errors import InputError, require_choice
from causalab_concepts.models import architecture, capability_checks, fingerprints, kernels, loading
from causalab_concepts.models.capability_checks import ContextDependence
from causalab_concepts.models.check_result import CheckResult, run_check
from causalab_concepts.models.hook_points import HookPoint, StateTransform, resolve_hook_point
from causalab_concepts.models.nnsight_internals import clone_with_shared_weights
from causalab_concepts.models.sentence_loading import add_lower_casing, read_loaded_sentence_config
from causalab_concepts.models.snapshots import resolve_commit

LOADING_OPTIONS = ("revision", "device", "precision", "trust_remote_code")
UNLIMITED_LENGTH = 2**20  # tokens, for a model that declares no limit
ATTENTION_WINDOW_KEYS = ("sliding_window", "window_size", "attention_chunk_size")
HOOKED_RESULT = CheckResult("the model has hooks that may change its activations")


class FastPathStatus(TypedDict):
    """Whether a fast path passed its check and so is used, or else the reason why it is not."""

    used: bool
    reason: str | None


def _reject_loading_options(revision: str | None, device: object, precision: str) -> None:
    """Raise if an option that applies only to a named model is set."""
    remedy = "A loaded model runs as it is. Leave out"
    if device is not None:
        raise InputError(f"{remedy} `device`, which is {device!r}.")
    if precision != "float32":
        raise InputError(f"{remedy} `precision`, which is {precision!r}.")
    if revision:
        raise InputError(f"{remedy} `revision`, which is {revision!r}.")


class ModelWrapper:
    """A model with its tokenizer, ready to trace. Nothing that it does reaches the user's model.

    Args:
        model: A hub name, a directory, or a loaded model, whose weights are shared.
        tokenizer: By default the model's own. For images and audio, the model's preprocessor.
        with_head: Load a named model with its output head, for its logits.

    Attributes:
        model: The private transformers model, and `root_envoy` its nnsight envoy.
        backbone: The envoy of the submodule that maps inputs to final hidden states.
        depth: The number of blocks.
        has_external_hooks: Whether hooks that no digest covers may change the activations.

    Each capability is checked on first use, and again after the user's model has changed.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any = None,
        *,
        with_head: bool = False,
        revision: str | None = None,
        device: str | Mapping[str, Any] | None = None,
        precision: str = "float32",
        trust_remote_code: bool = False,
    ) -> None:
        self.hub_options: dict[str, Any] = {
            "revision": revision,
            "trust_remote_code": trust_remote_code,
        }
        self.is_loaded_by_name = isinstance(model, str | Path)
        self.requested_device = device
        self._user_model: PreTrainedModel | None = None
        if self.is_loaded_by_name:
            config = loading.load_config(model, **self.hub_options)
            self.sentence_config = loading.load_sentence_config(model, config, revision)
            auto_class_name = architecture.get_auto_class_name(config, with_head)
            private_model = loading.load_weights(
                model, config, auto_class_name, device, precision, **self.hub_options
            )
        else:
            _reject_loading_options(revision, device, precision)
            self.sentence_config = read_loaded_sentence_config(model)
            self._user_model, bundled_tokenizer = loading.unwrap_model(model)
            self._user_model_state = fingerprints.snapshot_module_state(self._user_model)
            private_model = clone_with_shared_weights(self._user_model)
            if tokenizer is None:
                tokenizer = bundled_tokenizer
        self._instrument_model(private_model)
        self._initialize_name_and_tokenizer(tokenizer)

    @classmethod
    def from_model(cls, model: Any, tokenizer: Any = None, **options: Any) -> ModelWrapper:
        """Return a new wrapper, or `model` itself, refreshed, if it is a wrapper already."""
        for name in options:
            require_choice("keyword", name, ("with_head", *LOADING_OPTIONS))
        if not isinstance(model, cls):
            return cls(model, tokenizer, **options)
        if tokenizer is not None:
            raise InputError("This model is loaded already. Leave out `tokenizer`.")
        for name in options:
            if name != "with_head":
                raise InputError(f"This model is loaded already. Leave out `{name}`.")
        return model.refresh()

    def _instrument_model(self, private_model: PreTrainedModel) -> None:
        """Install the CPU kernels in `private_model`, and wrap it with nnsight."""
        if any(parameter.is_meta for parameter in private_model.parameters()):
            raise InputError(
                "Part of this model is offloaded. Give it more memory, or a lower `precision`."
            )
        onednn_result = kernels.install_onednn_layers(private_model)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Module .* has a submodule named")
            self._attach_envoy(NNsight(private_model))
        self._fast_path_results["onednn_kernel"] = onednn_result

    def _attach_envoy(self, root_envoy: Envoy) -> None:
        """Make `root_envoy` the traced model, and discard all that was derived from the last."""
        self._clear_cached_properties()
        self._hook_points: dict[Site, HookPoint] = {}
        self._post_norm_by_site: dict[Site, bool] = {}
        self._fast_path_results: dict[str, CheckResult] = {}
        self.root_envoy = root_envoy
        self.model = root_envoy._module
        self.config = self.model.config
        self.depth = architecture.count_blocks(self.config)
        self.modality = architecture.get_modality(self.config)
        self.backbone = self.get_envoy(architecture.get_backbone(self.model))
        self.backbone_config = architecture.get_backbone_config(self.config)
        self.has_external_hooks = fingerprints.has_external_hooks(self.model)

    def _clear_cached_properties(self) -> None:
        for name, member in inspect.getmembers_static(type(self)):
            if isinstance(member, cached_property):
                vars(self).pop(name, None)

    def _initialize_name_and_tokenizer(self, tokenizer: Any) -> None:
        self.name: str = self.model.name_or_path or type(self.model).__name__
        self.revision = None  # a model that the user loaded does not say which revision it is
        if self.is_loaded_by_name:
            self.revision = resolve_commit(self.name, self.hub_options["revision"])
        if tokenizer is not None:
            # Calls change a fast tokenizer's padding and truncation, so the user's is copied too.
            self.tokenizer = copy.deepcopy(tokenizer)
        elif self.model.name_or_path:
            self.tokenizer = loading.load_preprocessor(self.name, self.modality, **self.hub_options)
        else:
            raise InputError("This model has no name to find a tokenizer by. Pass `tokenizer=`.")
        if self.sentence_config.lower_case and self.modality == "text":
            add_lower_casing(self.tokenizer)

    def refresh(self) -> ModelWrapper:
        """Clone the user's model again if its hooks, adapters or tensors changed. Returns self."""
        if self._user_model is not None:
            current_state = fingerprints.snapshot_module_state(self._user_model)
            if current_state != self._user_model_state:
                self._user_model_state = current_state
                self._instrument_model(clone_with_shared_weights(self._user_model))
        self.has_external_hooks = fingerprints.has_external_hooks(self.model)
        return self

    # Fingerprints. Nobody else holds a model that was loaded by name, so its values are cached.

    @cached_property
    def _cached_weights_digest(self) -> str:
        return fingerprints.compute_weights_digest(self.model)

    @cached_property
    def _cached_full_digest(self) -> str:
        return fingerprints.compute_full_digest(self.model)

    @cached_property
    def _cached_weight_fingerprint(self) -> WeightFingerprint:
        return fingerprints.compute_weight_fingerprint(self.model)

    def get_weights_digest(self) -> str:
        """Return the digest of a sample of the current weights, which identities record."""
        if self.is_loaded_by_name:
            return self._cached_weights_digest
        return fingerprints.compute_weights_digest(self.model)

    def get_full_digest(self) -> str:
        """Return the digest of all current weights and settings, which keys the cache."""
        if self.is_loaded_by_name:
            return self._cached_full_digest
        return fingerprints.compute_full_digest(self.model)

    def get_weight_fingerprint(self) -> WeightFingerprint | None:
        """Return the fingerprint of the current weights, which survives a change of precision."""
        if self.is_loaded_by_name:
            return self._cached_weight_fingerprint
        return fingerprints.compute_weight_fingerprint(self.model)

    # Architecture

    @property
    def device(self) -> torch.device:
        """The device that takes the inputs."""
        return next(self.backbone._module.parameters()).device

    @property
    def dtype(self) -> str:
        """The name of the weights' dtype, such as "float32"."""
        return str(self.model.dtype).removeprefix("torch.")

    @property
    def head_type(self) -> architecture.HeadType:
        return architecture.infer_head_type(type(self.model).__name__, self.config)

    @cached_property
    def pad_id(self) -> int:
        """The declared padding token, or 0 if that is not in the vocabulary."""
        declared_id = getattr(self.backbone_config, "pad_token_id", None)
        if declared_id is not None and 0 <= declared_id < self.backbone_config.vocab_size:
            return declared_id
        return 0

    @cached_property
    def max_sequence_length(self) -> int:
        """The maximum number of tokens in one input."""
        position_count = getattr(self.backbone_config, "max_position_embeddings", None)
        position_count = position_count or UNLIMITED_LENGTH
        embeddings = getattr(self.backbone._module, "embeddings", None)
        position_embeddings = getattr(embeddings, "position_embeddings", None)
        padding_index = getattr(position_embeddings, "padding_idx", None)
        if padding_index is not None:
            position_count -= padding_index + 1  # RoBERTa and MPNet count from after that index
        if self.sentence_config.max_length and position_count < UNLIMITED_LENGTH:
            # A sentence model writes its own, lower limit into its tokenizer.
            tokenizer_limit = UNLIMITED_LENGTH
        else:
            tokenizer_limit = self.tokenizer.model_max_length
        if position_count <= 0:
            position_count = UNLIMITED_LENGTH
        return int(min(tokenizer_limit, position_count))

    @property
    def longrope_threshold(self) -> int:
        """The length above which LongRoPE rescales a whole batch's positions, or the maximum."""
        rope_parameters = getattr(self.backbone_config, "rope_parameters", None) or {}
        if rope_parameters.get("rope_type") != "longrope":
            return self.max_sequence_length
        threshold = rope_parameters.get("original_max_position_embeddings")
        return threshold or self.backbone_config.original_max_position_embeddings

    @cached_property
    def blocks(self) -> list[Envoy]:
        """The envoys of the blocks. It is empty if they do not output one vector per token."""
        modules = architecture.find_blocks(self.model)
        if not modules:
            return []
        if self.modality == "text" and not self._has_per_token_output(modules[0]):
            return []
        return [self.get_envoy(module) for module in modules]

    def _has_per_token_output(self, block: nn.Module) -> bool:
        return capability_checks.has_per_token_output(self, block)

    def has_post_norm(self, site: Site) -> bool:
        """Return whether the output at `site` is normalised before it joins the residual stream."""
        if site not in self._post_norm_by_site:
            self._post_norm_by_site[site] = capability_checks.has_post_norm(self, site)
        return self._post_norm_by_site[site]

    # Reading and editing

    def get_envoy(self, module: nn.Module) -> Envoy:
        """Return the nnsight envoy of a submodule of `model`."""
        return self.root_envoy.interleaver.envoys[id(module)]

    def get_hook_point(self, site: Site) -> HookPoint:
        """Return the hook point of `site`. The first call may run the model, outside any trace."""
        if site in self._hook_points:
            return self._hook_points[site]
        hook_point = resolve_hook_point(self.model, site)
        if site.layer != "last" and not self.blocks:
            raise InputError(
                f"The blocks of {self.name} do not output one vector for each token of each "
                f"text, so {site} cannot be read. Use `layers: last`."
            )
        self._hook_points[site] = hook_point  # before the check, which looks it up
        hook_point.track_input_shape()
        if site.head is not None:
            self.get_hook_point(site.whole)
        elif site != site.stream and self.modality == "text":
            result = self._check_component_site(site)
            if not result.has_passed:
                del self._hook_points[site]
                raise InputError(
                    f"The {site.part} of {self.name} cannot be read apart from its "
                    f"stream: {result.failure_reason}. Use `component: residual_stream`."
                )
        return hook_point

    def _check_component_site(self, site: Site) -> CheckResult:
        return capability_checks.check_component_site(self, site)

    def edit_states(self, site: Site, transform: StateTransform) -> None:
        """Inside a trace, replace the states at `site` with `transform` of them."""
        hook_point = self.get_hook_point(site)
        envoy = self.get_envoy(hook_point.module)
        module_value = getattr(envoy, hook_point.side)
        setattr(envoy, hook_point.side, hook_point.replace_states(module_value, transform))

    def read_states(
        self, inputs: Mapping[str, Any], sites: Sequence[Site], reduce: StateTransform
    ) -> list[torch.Tensor]:
        """Return `reduce` of each site's (rows, tokens, d) states. The pass stops at the last."""
        hook_points = [self.get_hook_point(site) for site in sort_distinct_sites(sites)]
        options = {}
        if self.modality == "text":
            options = architecture.get_no_cache_options(self.backbone._module)
        states_by_site: dict[Site, torch.Tensor] = {}
        with torch.inference_mode(), self.backbone.trace(**inputs, **options) as tracer:
            for hook_point in hook_points:
                module_value = getattr(self.get_envoy(hook_point.module), hook_point.side)
                states_by_site[hook_point.site] = reduce(hook_point.extract_states(module_value))
            tracer.stop()
        return [states_by_site[site] for site in sites]

    def pool_states(
        self, inputs: Mapping[str, Any], weights: torch.Tensor, sites: Sequence[Site]
    ) -> list[torch.Tensor]:
        """Return each site's (rows × inputs per row, d) pooled float32 states, on the CPU.

        `weights` has shape (rows, inputs per row, tokens), and is applied on the model's device.
        """

        def apply_pooling_weights(states: torch.Tensor) -> torch.Tensor:
            return torch.bmm(weights.to(states.device), states.float()).flatten(0, 1).cpu()

        return self.read_states(inputs, sites, apply_pooling_weights)

    # Capabilities

    @cached_property
    def _context_dependence(self) -> ContextDependence:
        if self.modality != "text":
            return ContextDependence(is_causal=False, ignores_padding=False)
        return capability_checks.measure_context_dependence(self)

    @property
    def is_causal(self) -> bool:
        """Whether a token's hidden state is independent of later tokens."""
        return self._context_dependence.is_causal

    @property
    def ignores_padding(self) -> bool:
        """Whether masked padding on the right leaves the hidden states unchanged."""
        return self._context_dependence.ignores_padding and not self.has_external_hooks

    @cached_property
    def ignores_left_padding(self) -> bool:
        """Whether masked padding on the left leaves the hidden states unchanged."""
        return capability_checks.check_left_padding(self).has_passed

    def list_fast_paths(self) -> dict[str, FastPathStatus]:
        """Return the status of each fast path that has been checked so far. Runs no new check.

        The keys are among `branched_generation`, `forks`, `onednn_kernel`, `packing`,
        `prefix_trees`, `prepacked_weights`, `resumed_interchange` and `selected_logits`.
        """
        return {
            name: FastPathStatus(used=result.has_passed, reason=result.failure_reason)
            for name, result in sorted(self._fast_path_results.items())
        }

    def _record_fast_path(self, name: str, result: CheckResult) -> bool:
        """Store `result` for `list_fast_paths`, and return whether it passed."""
        self._fast_path_results[name] = result
        return result.has_passed

    def _run_capability_check(self, check: Callable[[ModelWrapper], CheckResult]) -> CheckResult:
        return run_check(lambda: check(self))

    @cached_property
    def _tree_mask_result(self) -> CheckResult:
        if not self.is_causal:
            return CheckResult("the model is not causal")
        # Other kernels, such as flash attention, must never be given a four-dimensional mask.
        if self.backbone_config._attn_implementation not in ("eager", "sdpa"):
            return CheckResult("the attention implementation is neither eager nor sdpa")
        return self._run_capability_check(capability_checks.check_tree_masks)

    @property
    def max_tree_length(self) -> int:
        """The maximum number of tokens in a prefix tree, or 0 if the model supports no trees."""
        result = HOOKED_RESULT if self.has_external_hooks else self._tree_mask_result
        if not self._record_fast_path("prefix_trees", result):
            return 0
        window_sizes = [
            getattr(self.backbone_config, key, None) or self.max_sequence_length
            for key in ATTENTION_WINDOW_KEYS
        ]
        return min(self.longrope_threshold, *window_sizes)

    @cached_property
    def supports_resumed_passes(self) -> bool:
        """Whether a forward pass can start from a block's saved output."""
        result = self._run_capability_check(capability_checks.check_resumed_pass)
        return self._record_fast_path("resumed_interchange", result)

    @cached_property
    def supports_forks(self) -> bool:
        """Whether several suffixes can attend to one input's cached keys and values."""
        if self.head_type != "CausalLM":
            result = CheckResult("the model has no language-model head")
        elif not self._tree_mask_result.has_passed:
            result = self._tree_mask_result
        else:
            result = self._run_capability_check(capability_checks.check_forks)
        return self._record_fast_path("forks", result)

    @cached_property
    def supports_branched_generation(self) -> bool:
        """Whether the continuations of one prompt can share their keys and values."""
        if self.backbone_config._attn_implementation != "sdpa":
            result = CheckResult("the attention implementation is not sdpa")
        elif not self._tree_mask_result.has_passed:
            result = self._tree_mask_result
        else:
            result = self._run_capability_check(capability_checks.check_branched_generation)
        return self._record_fast_path("branched_generation", result)

    @cached_property
    def supports_packing(self) -> bool:
        """Whether the packed forward pass of `packed_bert` gives this model's hidden states."""
        if not all(weight.is_cpu for weight in self.model.parameters()):
            result = CheckResult("the weights are not on the CPU")
        elif self.has_external_hooks:
            result = HOOKED_RESULT
        elif self.is_causal:
            result = CheckResult("the model is causal")
        elif not self.ignores_padding:
            result = CheckResult("the model's hidden states depend on padding")
        else:
            result = self._run_capability_check(capability_checks.check_packing)
        return self._record_fast_path("packing", result)

    @cached_property
    def supports_selected_logits(self) -> bool:
        """Whether a few tokens' logits can be computed without the rest of the vocabulary."""
        if self.has_external_hooks:
            result = HOOKED_RESULT
        elif not kernels.is_plain_linear(self.model.get_output_embeddings()):
            result = CheckResult("the output layer is not a plain linear layer")
        else:
            result = self._run_capability_check(capability_checks.check_selected_logits)
        return self._record_fast_path("selected_logits", result)

    @contextmanager
    def use_prepacked_weights(self) -> Iterator[None]:
        """Run the model on prepacked oneDNN weights inside the block, where that applies."""
        with kernels.prepack_linear_weights(self.model) as result:
            self._record_fast_path("prepacked_weights", result)
            yield
