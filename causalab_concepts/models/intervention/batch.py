"""Runs one batch of texts clean and under many patches, without repeating shared computation.

A clean pass caches the activations. Each patched pass then skips the blocks before its site. In a
decoder it also skips the prefix before the first patched token, whose keys and values are cached.
Patches that start from the same block share one pass, as copies of the suffix under an attention
mask that keeps the copies independent.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
import torch

from causalab_concepts.core.sites import Site, sort_distinct_sites
from causalab_concepts.errors import InputError
from causalab_concepts.models.architecture import (
    build_additive_mask,
    compute_selected_logits,
    replace_hidden_states,
)
from causalab_concepts.models.batching import get_batch_limits, pad_token_ids
from causalab_concepts.models.hook_points import get_site_columns
from causalab_concepts.models.intervention.patches import Patch, gather_positions
from causalab_concepts.models.intervention.readouts import InputRow, PooledFinalState, Readout
from causalab_concepts.models.model_wrapper import ModelWrapper
from causalab_concepts.models.prefix_cache import PrefixCache, get_cache_argument_name
from causalab_concepts.models.tokenized_input import TokenizedInput

# For each row, over all copies of its suffix in one pass. Attention is quadratic in it.
MAX_SUFFIX_TOKENS_PER_PASS = 128


class _PassInputs(NamedTuple):
    """A forward pass's keyword arguments, and the (rows, r) positions whose logits are needed."""

    model_arguments: dict[str, Any]
    logit_positions: torch.Tensor


class _PatchOnCopy(NamedTuple):
    """A patch, and the tokens of a pass that hold its copy of the suffix."""

    patch: Patch
    token_slice: slice


def _check_rope_threshold(network: ModelWrapper, rows: Sequence[InputRow]) -> None:
    """Refuse rows on both sides of the length at which LongRoPE rescales a whole batch."""
    lengths = [len(row.ids) for row in rows]
    if min(lengths) <= network.longrope_threshold < max(lengths):
        raise InputError(
            f"This model changes its positions past {network.longrope_threshold} tokens, and a "
            f"pair lies on both sides of that, with "
            f"{min(lengths)} and {max(lengths)} tokens. Set `max_length` "
            "below it."
        )


class InterventionBatch:
    """The input rows of some texts, and the cached activations of their clean pass.

    Args:
        first_patched_positions: For each row, the first position that a patch may change.

    Attributes:
        text_indices: The distinct texts, in ascending order. Results have one entry for each.
        token_ids: (rows, tokens), padded on the right.
    """

    def __init__(
        self,
        network: ModelWrapper,
        readout: Readout,
        rows: list[InputRow],
        first_patched_positions: Sequence[int],
    ) -> None:
        _check_rope_threshold(network, rows)
        self.network = network
        self.readout = readout
        self.rows = rows
        self.token_ids, self._attention_mask = pad_token_ids(network, [row.ids for row in rows])
        self.text_indices, text_codes = np.unique(
            [row.text_index for row in rows], return_inverse=True
        )

        to_tensor = partial(torch.tensor, device=network.device)
        self._text_codes = to_tensor(text_codes)
        self._first_patched_positions = to_tensor(first_patched_positions)
        self._last_positions = to_tensor([len(row.ids) - 1 for row in rows])
        token_range = torch.arange(self.token_ids.shape[1], device=network.device)
        self._all_positions = token_range.repeat(len(rows), 1)
        last_prompt_positions = to_tensor([len(row.prompt.ids) - 1 for row in rows])
        self._logit_positions = self._build_positions_to_end(last_prompt_positions)

        # The clean pass sets these.
        self._clean_activations: dict[Site, torch.Tensor] = {}
        self._block_output_templates: list[Any] = []
        self._prefix_cache: PrefixCache | None = None
        self._can_skip_blocks = False

    @property
    def prompts(self) -> list[TokenizedInput]:
        """The prompt of each row."""
        return [row.prompt for row in self.rows]

    @property
    def patchable_positions(self) -> torch.Tensor:
        """The (rows, s) positions that a patched pass recomputes."""
        return self._all_positions if self._prefix_cache is None else self._suffix_positions

    def select_site_columns(self, site: Site, values: torch.Tensor) -> torch.Tensor:
        """Return the columns of `site`, such as one head's, from its whole component's `values`."""
        return values[..., get_site_columns(site, self.network.config, values.shape[2])]

    def get_clean_activations(self, site: Site) -> torch.Tensor:
        """Return the (rows, tokens, d) activations that the last unpatched pass cached."""
        return self.select_site_columns(site, self._clean_activations[site.whole])

    def run(self, patches: Sequence[Patch]) -> torch.Tensor:
        """Return (1 + patches, texts, width) readout values: clean, then under each patch."""
        sites: list[Site] = []
        indices_by_start_site = defaultdict(list)
        for index, patch in enumerate(patches):
            sites.extend(member.site for member in patch.flatten())
            indices_by_start_site[patch.site.stream].append(index)

        with torch.no_grad():
            values = self.run_clean(sites).repeat(1 + len(patches), 1, 1)
            patched_values = values[1:]
            for indices in indices_by_start_site.values():
                patches_per_pass = self._max_suffix_copies or 1
                for pass_indices in batched(indices, patches_per_pass, strict=False):
                    pass_patches = [patches[index] for index in pass_indices]
                    patched_values[list(pass_indices)] = self.run_patched(pass_patches)
            return values

    def run_clean(self, sites: Sequence[Site]) -> torch.Tensor:
        """Return the (texts, width) unpatched values, and cache what patches at `sites` need."""
        start_sites = [site.stream for site in sites]
        cached_sites = self._resolve_whole_sites([*sites, *start_sites])
        self._block_output_templates = []
        self._can_skip_blocks = bool(sites) and self.network.supports_resumed_passes
        self._prefix_cache = PrefixCache() if sites and self._max_suffix_copies else None

        def cache_activations(site: Site, activations: torch.Tensor) -> torch.Tensor:
            self._clean_activations[site] = activations.clone()
            return activations

        def install_caching_hooks() -> None:
            templates = self._block_output_templates
            for site in cached_sites:
                for block in self._get_blocks_up_to(site)[len(templates) :]:
                    templates.append(replace_hidden_states(block.output, torch.empty(0)))
                self.network.edit_states(site, partial(cache_activations, site))

        with torch.no_grad():
            output = self._trace_forward_pass(self._build_full_inputs(), install_caching_hooks)
            return self._compute_text_values(output)

    def run_patched(self, patches: Sequence[Patch]) -> torch.Tensor:
        """Return (patches, texts, width) values from one pass, differentiable in each delta.

        `run_clean` must have run for the patches' sites. The patches must start from the same
        residual-stream site, and be no more than the copies of the suffix that fit in one pass.
        """
        inputs = self._build_patched_inputs(len(patches))
        positions = self.patchable_positions
        copy_length = positions.shape[1]
        patches_by_site = defaultdict(list)
        for copy_index, patch in enumerate(patches):
            token_slice = slice(copy_index * copy_length, (copy_index + 1) * copy_length)
            for member in patch.flatten():
                patches_by_site[member.site.whole].append(_PatchOnCopy(member, token_slice))

        start_site = patches[0].site.stream
        skipped_blocks = self._get_blocks_up_to(start_site) if self._can_skip_blocks else []
        clean_start = gather_positions(self._clean_activations[start_site], positions)
        patched_start = self._apply_patches(
            patches_by_site.pop(start_site, []), clean_start.repeat(1, len(patches), 1)
        )

        def install_patching_hooks() -> None:
            for block, template in zip(skipped_blocks, self._block_output_templates, strict=False):
                block.skip(replace_hidden_states(template, patched_start))
            if not skipped_blocks or start_site.layer == "last":
                self.network.edit_states(start_site, lambda _: patched_start)
            for site in sort_distinct_sites(patches_by_site):
                self.network.edit_states(site, partial(self._apply_patches, patches_by_site[site]))

        output = self._trace_forward_pass(inputs, install_patching_hooks)
        outputs = [output] if self._prefix_cache is None else output.chunk(len(patches), dim=1)
        return torch.stack([self._compute_text_values(copy_output) for copy_output in outputs])

    def compute_gradients(self, sites: Sequence[Site]) -> dict[Site, torch.Tensor]:
        """Return the gradient of each row's value in the activations at `patchable_positions`.

        The keys are whole sites, and each gradient is (rows, s, d). Afterwards,
        `get_clean_activations` works for `sites`.
        """
        whole_sites = self._resolve_whole_sites(sites)
        if self._max_suffix_copies:  # No gradient has to pass through the prefix.
            self.run_clean(sites)
        inputs = self._build_patched_inputs(1)
        perturbations: dict[Site, torch.Tensor] = {}

        def add_zero_perturbation(site: Site, activations: torch.Tensor) -> torch.Tensor:
            if not self._max_suffix_copies:
                self._clean_activations[site] = activations.detach().clone()
            perturbations[site] = torch.zeros_like(activations, requires_grad=True)
            return activations + perturbations[site]

        def install_gradient_hooks() -> None:
            for site in whole_sites:
                self.network.edit_states(site, partial(add_zero_perturbation, site))

        with torch.enable_grad():
            output = self._trace_forward_pass(inputs, install_gradient_hooks)
            total = self._compute_text_values(output).sum()
            gradients = torch.autograd.grad(total, list(perturbations.values()))
        return dict(zip(whole_sites, gradients, strict=True))

    @cached_property
    def _suffix_positions(self) -> torch.Tensor:
        """The (rows, s) positions from the first that is patched or read to each row's end."""
        first_logit_positions = self._logit_positions[:, 0]
        starts = self._first_patched_positions.minimum(first_logit_positions)
        return self._build_positions_to_end(starts)

    @cached_property
    def _max_suffix_copies(self) -> int:
        """How many copies of the suffix one pass can hold, or 0 if whole texts must run."""
        network = self.network
        text_length = self.token_ids.shape[1]
        suffix_length = self._suffix_positions.shape[1]
        if isinstance(self.readout, PooledFinalState) or suffix_length >= text_length:
            return 0
        if not network.max_tree_length or not network.supports_forks:
            return 0
        row_budget = min(
            MAX_SUFFIX_TOKENS_PER_PASS, 2 * get_batch_limits(network).token_budget // len(self.rows)
        )
        row_budget = max(row_budget, suffix_length)
        row_budget = min(row_budget, network.max_tree_length - text_length)
        return max(row_budget // suffix_length, 0)

    def _build_positions_to_end(self, starts: torch.Tensor) -> torch.Tensor:
        """Return (rows, s) positions from `starts` on. Shorter rows repeat their last position."""
        max_length = int((self._last_positions - starts).max()) + 1
        offsets = torch.arange(max_length, device=starts.device)
        return (starts[:, None] + offsets).minimum(self._last_positions[:, None])

    def _get_cache_arguments(self) -> dict[str, Any]:
        """Return the model's keyword arguments that turn the prefix cache on or off."""
        if self._prefix_cache is None:
            return {"use_cache": False}
        return {get_cache_argument_name(self.network.model): self._prefix_cache, "use_cache": True}

    def _build_full_inputs(self) -> _PassInputs:
        """Return the inputs of a pass over the whole texts."""
        model_arguments = {"input_ids": self.token_ids, "attention_mask": self._attention_mask}
        return _PassInputs(model_arguments | self._get_cache_arguments(), self._logit_positions)

    def _build_patched_inputs(self, copy_count: int) -> _PassInputs:
        """Return the inputs for `copy_count` copies of the suffix; with no cache, whole texts."""
        if self._prefix_cache is None:
            return self._build_full_inputs()
        suffix_positions = self._suffix_positions
        suffix_length = suffix_positions.shape[1]
        position_ids = suffix_positions.repeat(1, copy_count)
        model_arguments = {
            "input_ids": self.token_ids.gather(1, position_ids),
            "position_ids": position_ids,
            "attention_mask": self._build_suffix_attention_mask(copy_count),
        }
        logit_offsets = self._logit_positions - suffix_positions[:, :1]
        logit_positions = torch.cat(
            [logit_offsets + copy_index * suffix_length for copy_index in range(copy_count)], dim=1
        )
        return _PassInputs(model_arguments | self._get_cache_arguments(), logit_positions)

    def _build_suffix_attention_mask(self, copy_count: int) -> torch.Tensor:
        """Return an additive mask: a token attends to the prefix and, causally, to its own copy."""
        suffix_positions = self._suffix_positions
        row_count, suffix_length = suffix_positions.shape
        token_indices = torch.arange(copy_count * suffix_length, device=suffix_positions.device)
        copy_indices = token_indices // suffix_length
        is_same_copy = copy_indices[:, None] == copy_indices
        is_causal = token_indices[:, None] >= token_indices
        suffix_mask = (is_same_copy & is_causal).expand(row_count, -1, -1)
        is_prefix = self._all_positions[:, None] < suffix_positions[:, :1, None]
        prefix_mask = is_prefix.expand(-1, len(token_indices), self.token_ids.shape[1])
        return build_additive_mask(
            torch.cat([prefix_mask, suffix_mask], dim=2), self.network.model.dtype
        )

    def _apply_patches(
        self, site_patches: Iterable[_PatchOnCopy], activations: torch.Tensor
    ) -> torch.Tensor:
        """Return a copy of one whole site's `activations` with each patch added to its tokens."""
        positions = self.patchable_positions
        patched = activations.clone()
        for patch, token_slice in site_patches:
            clean = self.get_clean_activations(patch.site)
            columns = get_site_columns(patch.site, self.network.config, activations.shape[2])
            delta = patch.compute_delta(clean, positions)
            if patch.compute_drift_correction is not None:
                current = activations[:, token_slice, columns].float()
                drift = current - gather_positions(clean, positions).float()
                delta = delta - patch.compute_drift_correction(drift, positions)
            patched[:, token_slice, columns] += delta.to(activations.dtype)
        return patched

    def _trace_forward_pass(
        self, inputs: _PassInputs, install_hooks: Callable[[], None]
    ) -> torch.Tensor:
        """Return the readout's output tensor from one pass, with `install_hooks` in its trace."""
        needs_head = not isinstance(self.readout, PooledFinalState)
        envoy = self.network.root_envoy if needs_head else self.network.backbone
        outputs = []  # nnsight discards the variables that are assigned inside a trace.
        with envoy.trace(**inputs.model_arguments):
            install_hooks()
            if needs_head and self.network.head_type == "CausalLM":
                self._restrict_logits(inputs.logit_positions)
            outputs.append(self.readout.select_output_tensor(envoy.output))
        return outputs[0]

    def _restrict_logits(self, logit_positions: torch.Tensor) -> None:
        """Inside a trace, make the language-model head compute only the logits that are read."""
        head = self.network.get_envoy(self.network.model.get_output_embeddings())
        hidden_states = gather_positions(head.input, logit_positions)
        token_ids = self.readout.required_token_ids
        if token_ids is None:
            head.input = hidden_states
        else:
            head.skip(compute_selected_logits(head._module, hidden_states, token_ids))

    def _compute_text_values(self, output: torch.Tensor) -> torch.Tensor:
        """Return the (texts, width) readout values, summed over each text's rows."""
        row_values = self.readout.compute_values(output, self.rows)
        totals = row_values.new_zeros(len(self.text_indices), row_values.shape[1])
        return totals.index_add(0, self._text_codes.to(row_values.device), row_values)

    def _get_blocks_up_to(self, site: Site) -> list[Any]:
        """Return the envoys of the blocks whose outputs come no later than `site`."""
        layer = site.stream.layer
        return self.network.blocks if layer == "last" else self.network.blocks[: layer + 1]

    def _resolve_whole_sites(self, sites: Iterable[Site]) -> list[Site]:
        """Return the distinct whole sites in forward order, with their hook points resolved.

        A site's first use runs a capability check, which cannot happen inside a trace.
        """
        whole_sites = sort_distinct_sites(site.whole for site in sites)
        return [self.network.get_hook_point(site).site for site in whole_sites]
