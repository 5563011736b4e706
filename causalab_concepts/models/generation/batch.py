"""The two decoding loops for one batch of prompts. `variants.py` defines the terms."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from transformers import LogitsProcessorList, PreTrainedModel, StopStringCriteria

from causalab_concepts.core.sites import Site
from causalab_concepts.models.generation.continuations import Continuation, decode_continuation
from causalab_concepts.models.generation.scopes import compute_scope_mask, includes_new_tokens
from causalab_concepts.models.generation.variants import NO_EDIT, DecodingVariants
from causalab_concepts.models.model_wrapper import ModelWrapper
from causalab_concepts.models.tree_attention import (
    BranchTree,
    TokenIds,
    use_branched_attention,
)

NO_END_TOKEN_ID = -1  # Matches no token, for a model that declares no `eos_token_id`.


class DecodingBatch:
    """The decoding state of every variant of some prompts.

    Call `generate_branched` or `generate_unbranched`, then `decode_continuations`.

    Attributes:
        prompt_ids: (prompts, padded length) token ids, padded on the left.
        edit_indices: (sequences, edits per variant) the edits of each sequence.
        prompt_indices: (sequences × edits per variant,) the prompt of each of those edits.
        generated_ids: (sequences, max_new_tokens) new tokens, padded with an end token.
        unfinished_indices: The indices of the sequences that have not ended.
        is_finished: (sequences,) whether an end token or a stop string ended each sequence.
        token_edit_indices: (rows, tokens) the edit of each token, up to the current pass's last.
    """

    def __init__(
        self,
        network: ModelWrapper,
        variants: DecodingVariants,
        prompts: Sequence[TokenIds],
        max_new_tokens: int,
        stop_criteria: StopStringCriteria | None,
    ) -> None:
        self.network = network
        self.variants = variants
        self.prompts = prompts
        self.max_new_tokens = max_new_tokens
        self.stop_criteria = stop_criteria
        device = network.device
        self.device = device

        lengths = [len(ids) for ids in prompts]
        self.prompt_lengths = torch.tensor(lengths, device=device)
        self.padded_length = max(lengths)
        # Padding repeats the first token, so that a repetition penalty is the same in any batch.
        padded_prompts = [ids[:1] * (self.padded_length - len(ids)) + ids for ids in prompts]
        self.prompt_ids = torch.tensor(padded_prompts, device=device)

        end_token_ids = network.model.generation_config.eos_token_id
        if end_token_ids in (None, []):
            end_token_ids = NO_END_TOKEN_ID
        self.end_token_ids = torch.tensor(end_token_ids, device=device).flatten()

        self.edit_indices = variants.edit_indices.to(device).repeat(len(prompts), 1)
        prompt_indices = torch.arange(len(prompts), device=device)
        self.prompt_indices = prompt_indices.repeat_interleave(variants.rows_per_prompt)
        self.token_selector = variants.build_token_selector(len(prompts), max_new_tokens, device)

        sequence_count = len(self.edit_indices)
        self.generated_ids = self.end_token_ids[:1].repeat(sequence_count, max_new_tokens)
        self.unfinished_indices = torch.arange(sequence_count, device=device)
        self.is_finished = torch.zeros_like(self.unfinished_indices, dtype=torch.bool)
        self.token_edit_indices = self.prompt_ids[:, :0]

    def generate_branched(self) -> None:
        """Fill `generated_ids`, with one branch for the sequences whose tokens and edit agree.

        The prompts run unedited, so this supports only the scope "generated".
        """
        model = self.network.model
        with use_branched_attention(model):
            model.generate(
                input_ids=self.prompt_ids,
                attention_mask=torch.ones_like(self.prompt_ids),
                custom_generate=self._run_branched_loop,
            )

    def generate_unbranched(self) -> None:
        """Fill `generated_ids` with transformers' loop, in a row for each edit of each sequence."""
        scope = self.variants.scope
        row_indices = torch.arange(len(self.prompt_indices), device=self.device)
        score_rows = row_indices.view_as(self.edit_indices)
        row_edit_indices = self.edit_indices.view(-1, 1)
        positions = torch.arange(self.padded_length, device=self.device)
        text_starts = self.padded_length - self.prompt_lengths[self.prompt_indices, None]
        is_edited = compute_scope_mask(
            scope, positions, prompt_end=self.padded_length, text_start=text_starts, is_causal=True
        )
        self.token_edit_indices = row_edit_indices * is_edited
        new_token_edit_indices = row_edit_indices * includes_new_tokens(scope)

        def force_selected_tokens(input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            """Return scores that make `generate` take our token in every row of a sequence."""
            step = input_ids.shape[1] - self.padded_length
            self._append_next_tokens(step, scores, score_rows[self.unfinished_indices])
            self.token_edit_indices = torch.cat(
                [self.token_edit_indices, new_token_edit_indices], dim=1
            )
            token_ids = self.generated_ids[:, step, None].expand_as(score_rows)
            token_ids = token_ids.reshape(-1, 1).clamp(min=0)  # NO_END_TOKEN_ID is negative.
            return torch.full_like(scores, -torch.inf).scatter_(1, token_ids, 0)

        with self._install_edit_hooks():
            self.network.model.generate(
                input_ids=self.prompt_ids[self.prompt_indices],
                attention_mask=(positions >= text_starts).long(),
                logits_processor=[force_selected_tokens],
            )

    def decode_continuations(self, is_chat: bool) -> list[list[Continuation]]:
        """Return the continuations by prompt, then by variant. A chat reply is decoded alone."""
        is_before_end = torch.isin(self.generated_ids, self.end_token_ids).cumsum(1).cpu() == 0
        is_finished = self.is_finished.tolist()
        continuations: list[list[Continuation]] = [[] for _ in self.prompts]
        for sequence_index, ids in enumerate(self.generated_ids.cpu()):
            prompt_index = sequence_index // self.variants.variant_count
            context_ids = () if is_chat else self.prompts[prompt_index]
            new_ids = ids[is_before_end[sequence_index]].tolist()
            text = decode_continuation(self.network.tokenizer, context_ids, new_ids)
            continuations[prompt_index].append(Continuation(text, is_finished[sequence_index]))
        return continuations

    def _run_branched_loop(
        self,
        model: PreTrainedModel,
        input_ids: torch.Tensor,
        logits_processor: LogitsProcessorList,
        **_: Any,
    ) -> None:
        """Decode every step. `generate` calls this, with the processors that its config implies."""
        tree = BranchTree(self.network.backbone._module, self.prompts, input_ids.to(model.dtype))
        # At first there is one branch for each distinct (prompt, edit).
        row_keys = torch.stack([self.prompt_indices, self.edit_indices.flatten()], dim=1)
        branch_keys, branch_indices = row_keys.unique(dim=0, return_inverse=True)
        score_rows = branch_indices.view_as(self.edit_indices)
        parent_indices = branch_keys[:, 0]
        branch_edit_indices = branch_keys[:, 1]
        branch_token_ids = input_ids[parent_indices]
        prompt_lengths = self.prompt_lengths[parent_indices]

        with self._install_edit_hooks():
            for step in range(self.max_new_tokens):
                positions = prompt_lengths + (step - 1)
                is_edited = compute_scope_mask(
                    self.variants.scope, positions, prompt_end=prompt_lengths, is_causal=True
                )
                self.token_edit_indices = (branch_edit_indices * is_edited)[None]
                logits = tree.extend_branches(model, parent_indices, branch_token_ids[:, -1])
                logits = logits.to(input_ids.device, torch.float32)
                scores = logits_processor(branch_token_ids, logits)
                is_unfinished = self._append_next_tokens(step, scores, score_rows)
                score_rows = score_rows[is_unfinished]
                if len(score_rows) == 0:
                    break

                # The next step has one branch for each distinct (parent branch, new token).
                new_token_ids = self.generated_ids[self.unfinished_indices, step, None]
                row_keys = torch.stack([score_rows, new_token_ids.expand_as(score_rows)], dim=2)
                row_keys = row_keys.flatten(0, 1)
                branch_keys, branch_indices = row_keys.unique(dim=0, return_inverse=True)
                score_rows = branch_indices.view_as(score_rows)
                parent_indices = branch_keys[:, 0]
                branch_token_ids = torch.cat(
                    [branch_token_ids[parent_indices], branch_keys[:, 1:]], dim=1
                )
                branch_edit_indices = branch_edit_indices[parent_indices]
                prompt_lengths = prompt_lengths[parent_indices]

    def _append_next_tokens(
        self, step: int, scores: torch.Tensor, score_rows: torch.Tensor
    ) -> torch.Tensor:
        """Append a token to each unfinished sequence, and return a mask of those that continue."""
        indices = self.unfinished_indices
        token_ids = self.token_selector.select_next_tokens(step, scores, score_rows, indices)
        self.generated_ids[indices, step] = token_ids
        has_ended = torch.isin(token_ids, self.end_token_ids)
        if self.stop_criteria is not None and len(indices) > 0:
            prompt_ids = self.prompt_ids[indices // self.variants.variant_count]
            sequences = torch.cat([prompt_ids, self.generated_ids[indices, : step + 1]], dim=1)
            has_ended |= self.stop_criteria(sequences, None)
        self.is_finished[indices] = has_ended
        self.unfinished_indices = indices[~has_ended]
        return ~has_ended

    @contextmanager
    def _install_edit_hooks(self) -> Iterator[None]:
        with ExitStack() as hooks:
            for site in self.variants.sites:
                edit_site = partial(self._edit_hidden_states, site)
                hooks.enter_context(self.network.get_hook_point(site).register_edit(edit_site))
            yield

    def _edit_hidden_states(self, site: Site, hidden_states: torch.Tensor) -> torch.Tensor:
        """Return a copy of the (rows, tokens, d) `hidden_states` with each token's edit applied."""
        token_count = hidden_states.shape[1]
        edit_indices = self.token_edit_indices[:, -token_count:].to(hidden_states.device)
        edited_states = hidden_states.clone()
        for edit_index in set(edit_indices.unique().tolist()) - {NO_EDIT}:
            mask = edit_indices == edit_index
            edited_states[mask] = self.variants.apply_edit(site, edited_states[mask], edit_index)
        return edited_states
