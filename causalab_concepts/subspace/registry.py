"""The subspace methods by name. Other packages add theirs under ENTRY_POINT_GROUP."""

from collections.abc import Mapping
from importlib.metadata import entry_points
from typing import Any

from causalab_concepts.core.signatures import get_signature
from causalab_concepts.errors import InputError, format_suggestion
from causalab_concepts.subspace import methods
from causalab_concepts.subspace.fitter import SubspaceMethod
from causalab_concepts.subspace.sae import select_sae_features

ENTRY_POINT_GROUP = "causalab_concepts.methods"

# Values of `method` that name no registered function.
AUTO_METHOD = "auto"  # chooses among AUTO_CANDIDATES
FULL_VECTOR_METHOD = "full"  # in a sweep, swaps the whole activation and fits nothing
SUPPLIED_METHOD = "supplied"  # recorded for a basis that the user passed

AUTO_CANDIDATES = ("minimal_pair_pca", "mean_difference")  # the first wins a tie

_methods_by_name: dict[str, SubspaceMethod] = {
    "minimal_pair_pca": methods.fit_minimal_pair_pca,
    "mean_difference": methods.fit_mean_difference,
    "logistic_probe": methods.fit_logistic_probe,
    "pca": methods.fit_pca,
    "random": methods.draw_random_axes,
    "sae": select_sae_features,
}


def register_method(name: str, method: SubspaceMethod) -> None:
    """Make `method(pairs, k, **options)`, which returns a (d, k) array, selectable as `name`.

    Args:
        name: Any name except that of a built-in method.
        method: Its `pairs` are a `PairSample`. The diagnostics call it again on many subsets.

    Examples:
        >>> cc.register_method("median", lambda pairs, k: np.median(pairs.differences, 0)[:, None])
        >>> cc.fit_subspace(negative, positive, method="median").method
        'median'
    """
    existing_method = _find_registered_method(name)
    is_replacement = existing_method is not None and existing_method is not method
    if is_replacement and _is_built_in_method(existing_method):
        raise InputError(f"`name` is {name!r}, which is a built-in method. Choose another name.")
    _methods_by_name[name] = method


def available_methods() -> list[str]:
    """List the subspace methods, including any that were registered or installed.

    Returns:
        Their names, sorted.

    Examples:
        >>> {"das", "mean_difference", "minimal_pair_pca"} < set(cc.available_methods())
        True
    """
    installed_names = entry_points(group=ENTRY_POINT_GROUP).names
    return sorted({*_methods_by_name, *installed_names})


def _is_built_in_method(method: object) -> bool:
    return method.__module__.startswith("causalab_concepts.")


def _find_registered_method(name: str) -> SubspaceMethod | None:
    if name == AUTO_METHOD:
        name = AUTO_CANDIDATES[0]
    return _methods_by_name.get(name)


def get_method(name: str) -> SubspaceMethod:
    """Return the registered or installed method called `name`.

    "auto" gives the first of its candidates, for callers that compute no verdict, such as a sweep.
    """
    method = _find_registered_method(name)
    if method is not None:
        return method
    for entry_point in entry_points(group=ENTRY_POINT_GROUP, name=name):
        return entry_point.load()
    suggestion = format_suggestion(name, [AUTO_METHOD, *available_methods()])
    raise InputError(f"Unknown subspace method {name!r}. {suggestion}")


def needs_interchange_task(method_name: str) -> bool:
    """Return whether the method trains on the model, and so takes a `task` option."""
    return "task" in get_signature(get_method(method_name)).parameters


def validate_method_options(method_name: str, options: Mapping[str, Any]) -> None:
    """Raise InputError if `options` has a key that the method lacks, or omits a required one."""
    signature = get_signature(get_method(method_name))
    try:
        signature.bind(None, 1, **options)  # placeholders for `pairs` and `k`
    except TypeError as error:
        option_names = list(signature.parameters)[2:]
        accepted = ", ".join(option_names) or "no options"
        raise InputError(f"Method {method_name}: {error}. It takes {accepted}.") from error
