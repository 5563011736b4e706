"""A model that runs on NDIF, through nnsight's remote mode. Only pooled vectors are returned."""

from collections.abc import Mapping, Sequence
from typing import Any

import nnsight
import torch
from nnsight.intervention.backends.remote import RemoteError

from causalab_concepts.core.model_identity import compute_name_digest
from causalab_concepts.core.sites import RESIDUAL_STREAM, Site, sort_distinct_sites
from causalab_concepts.errors import InputError, require_choice
from causalab_concepts.models import architecture, loading
from causalab_concepts.models.capability_checks import ContextDependence
from causalab_concepts.models.check_result import PASSED, CheckResult
from causalab_concepts.models.model_wrapper import ModelWrapper

POST_NORM_PREFIXES = ("post_feedforward", "post_mlp")


class RemoteModelWrapper(ModelWrapper):
    """`remote` is True for NDIF, or "local" for nnsight's simulation of it on this machine.

    The weights are not available locally, so the model is identified by its name and revision, and
    no capability check is run.
    """

    max_tree_length = 0

    def __init__(self, name: str, remote: bool | str = True, **hub_options: Any) -> None:
        self.hub_options = {"revision": None, "trust_remote_code": False}
        for key in hub_options:
            require_choice("keyword for a remote model", key, self.hub_options)
        self.hub_options |= hub_options
        self.remote = remote
        self.is_loaded_by_name = True
        self._user_model = None
        config = loading.load_config(name, **self.hub_options)
        if architecture.get_checkpoint_head_type(config) != "CausalLM":
            raise InputError(f"Remote mode is for causal language models, and {name} is not one.")
        local_options = {"dispatch": True, "dtype": torch.float32} if remote == "local" else {}
        tokenizer = loading.load_tokenizer(name, **self.hub_options)
        with loading.isolate_loading():
            root_envoy = nnsight.TransformersModel(
                name,
                task="text-generation",
                tokenizer=tokenizer,
                **local_options,
                **self.hub_options,
            )
        revision = self.hub_options["revision"]
        self.sentence_config = loading.load_sentence_config(name, config, revision)
        self._attach_envoy(root_envoy)
        self._initialize_name_and_tokenizer(tokenizer)
        self._context_dependence = ContextDependence(is_causal=True, ignores_padding=True)

    @property
    def device(self) -> torch.device:
        return torch.device("cpu")

    def get_weights_digest(self) -> str:
        return compute_name_digest(self.name, self.revision)

    def get_full_digest(self) -> str:
        return self.get_weights_digest()

    def get_weight_fingerprint(self) -> None:
        return None

    def _check_component_site(self, site: Site) -> CheckResult:
        """Trust the names and signatures of the site's modules."""
        return PASSED

    def _has_per_token_output(self, block: torch.nn.Module) -> bool:
        """Assume so. `pool_states` validates the width of the states that are returned."""
        return True

    def has_post_norm(self, site: Site) -> bool:
        """Return whether the site's block has a module that is named as a post-norm."""
        block = self.blocks[int(site.layer)]._module
        return any(name.startswith(POST_NORM_PREFIXES) for name, _ in block.named_children())

    def pool_states(
        self, inputs: Mapping[str, Any], weights: torch.Tensor, sites: Sequence[Site]
    ) -> list[torch.Tensor]:
        hook_points = [self.get_hook_point(site) for site in sort_distinct_sites(sites)]
        targets = [(self.get_envoy(point.module), point.side) for point in hook_points]
        try:
            pooled = _trace_remotely(
                self.root_envoy, inputs["input_ids"], targets, weights, self.remote
            )
        except (RemoteError, OSError) as error:
            reason = str(error).strip().rpartition("\n")[2]  # the last line of a remote traceback
            raise InputError(
                f"NDIF did not run {self.name}: {reason}. Check NDIF_API_KEY and that NDIF hosts "
                "this model, or remove `remote`."
            ) from error
        states_by_site = {}
        for hook_point, states in zip(hook_points, pooled, strict=True):
            site = hook_point.site
            is_block_output = site.component == RESIDUAL_STREAM and site.layer != "last"
            if is_block_output and states.shape[1] != self.backbone_config.hidden_size:
                raise InputError(
                    f"The blocks of {self.name} keep several residual streams, so {site} "
                    "cannot be read. Use `layers: last`."
                )
            states_by_site[site] = hook_point.extract_states(states[:, None])[:, 0]
        return [states_by_site[site] for site in sites]


def _trace_remotely(
    root_envoy: nnsight.Envoy,
    input_ids: torch.Tensor,
    targets: Sequence[tuple[nnsight.Envoy, str]],
    weights: torch.Tensor,
    remote: bool | str,
) -> list[torch.Tensor]:
    """Return the (rows, d) pooled states of each target: an envoy, and "input" or "output".

    The `with` block is sent as source code, so it may use only torch and its own variables.
    """
    with torch.no_grad(), root_envoy.trace(input_ids=input_ids, remote=remote) as tracer:
        pooled = nnsight.save([])
        for envoy, side in targets:
            value = getattr(envoy, side)
            states = value if isinstance(value, torch.Tensor) else value[0]
            states = states.reshape(len(weights), weights.shape[2], -1)
            pooled.append(torch.bmm(weights.to(states.device), states.float())[:, 0].detach().cpu())
        tracer.stop()
    return pooled
