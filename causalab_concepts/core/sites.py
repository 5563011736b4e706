"""The locations in a model at which hidden states are read or edited."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import inf
from numbers import Integral
from typing import Literal, NamedTuple, get_args

from causalab_concepts.errors import InputError, require_choice

Layer = int | Literal["last"]
# In the order in which a forward pass reaches them within a block.
Component = Literal["attention_heads", "attention", "mlp", "residual_stream"]
# The tokens that an intervention acts on.
Scope = Literal["prompt", "generated", "both"]

RESIDUAL_STREAM: Component = "residual_stream"


class ForwardOrder(NamedTuple):
    """A sort key for sites."""

    layer: float
    component_index: int
    head: int


@dataclass(frozen=True)
class Site:
    """A location in a model.

    Attributes:
        layer: A block counted from 0, -1 for the embedding output, or "last" for the final state.
        component: The block's output ("residual_stream"), its MLP's ("mlp"), its attention's
            ("attention"), or its attention heads' concatenated outputs ("attention_heads").
        head: The index of one of those heads.

    Examples:
        >>> print(cc.Site(4, "attention_heads", head=7))
        layer 4, head 7
    """

    layer: Layer
    component: Component = RESIDUAL_STREAM
    head: int | None = None

    def __post_init__(self) -> None:
        require_choice("component", self.component, get_args(Component))
        if self.component != RESIDUAL_STREAM and self.layer in (-1, "last"):
            raise InputError(
                f"Layer {self.layer} has no {self.component}. Set `layer` to a block index, from 0."
            )
        if self.head is None:
            return
        if self.component != "attention_heads":
            raise InputError(f"`head` needs `component: attention_heads`, got {self.component!r}.")
        if not isinstance(self.head, Integral) or self.head < 0:
            raise InputError(f"`head` must be an integer of at least 0, got {self.head!r}.")

    def __str__(self) -> str:
        if self.part:
            return f"layer {self.layer}, {self.part}"
        return f"layer {self.layer}"

    @property
    def order(self) -> ForwardOrder:
        """The key that sorts sites in the order in which a forward pass reaches them."""
        return ForwardOrder(
            layer=inf if self.layer == "last" else self.layer,
            component_index=get_args(Component).index(self.component),
            head=self.head or 0,
        )

    @property
    def stream(self) -> Site:
        """The last site in the residual stream up to this one, from which a pass can resume."""
        if self.component == RESIDUAL_STREAM:
            return self
        return Site(int(self.layer) - 1)

    @property
    def whole(self) -> Site:
        """This site without its `head`: for one head, all the heads of its block."""
        return Site(self.layer, self.component)

    @property
    def part(self) -> str:
        """The component or head for display, or an empty string for the residual stream."""
        if self.head is not None:
            return f"head {self.head}"
        if self.component == RESIDUAL_STREAM:
            return ""
        return self.component.replace("_", " ")


def sort_distinct_sites(sites: Iterable[Site]) -> list[Site]:
    """Return the distinct sites in the order in which a forward pass reaches them."""
    return sorted(dict.fromkeys(sites), key=lambda site: site.order)
