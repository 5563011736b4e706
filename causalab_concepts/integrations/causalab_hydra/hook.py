"""The only place that changes causalab: it adds our analyses, wraps one private function,
and puts the verdict gate before the host's analyses that use a subspace.

All this happens as causalab imports the module in question, so `--help` and `--cfg job` stay fast.
"""

import sys
from functools import wraps
from importlib import import_module
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from pathlib import Path
from typing import Any

from causalab_concepts.core.signatures import get_signature
from causalab_concepts.errors import InputError

PLUGIN_ANALYSES = ("concept_dml", "concept_interchange", "concept_steering")
HOST_METHODS = ("pca", "das", "dbm", "boundless")
SUBSPACE_MODULE = "causalab.analyses.subspace.main"
DISPATCH_FUNCTION = "_dispatch_grid_or_single"
GATED_ANALYSES = ("activation_manifold", "path_steering", "pullback")
DISPATCH_PARAMETERS = [
    "cfg", "analysis", "pipeline", "task", "train_dataset", "test_dataset", "out_dir",
    "intervention_metric",
]  # fmt: skip


def _is_plugin_method(method: str) -> bool:
    if method in HOST_METHODS:
        return False
    registry = import_module("causalab_concepts.subspace.registry")
    return method in (registry.AUTO_METHOD, *registry.available_methods())


def patch_subspace_dispatch(module: Any) -> None:
    """Send our methods to our code. If that function has changed, only they stop working."""
    original = getattr(module, DISPATCH_FUNCTION, None)
    if original is None or list(get_signature(original).parameters) != DISPATCH_PARAMETERS:
        main = module.main

        @wraps(main)
        def refuse_plugin_methods(cfg: Any) -> Any:
            modes = cfg.subspace.get("modes") or ()
            if any(_is_plugin_method(node.get("method", "")) for node in (cfg.subspace, *modes)):
                raise InputError(
                    f"causalab-concepts cannot add its methods to this causalab, whose "
                    f"{DISPATCH_FUNCTION} has changed. Use causalab's commit bf15b35, or run "
                    "`causalab-concepts run`."
                )
            return main(cfg)

        module.main = refuse_plugin_methods
        return

    @wraps(original)
    def dispatch_method(*arguments: Any, **keywords: Any) -> Any:
        bound_arguments = dict(zip(DISPATCH_PARAMETERS, arguments, strict=False)) | keywords
        if not _is_plugin_method(bound_arguments["analysis"].method):
            return original(*arguments, **keywords)
        del bound_arguments["test_dataset"], bound_arguments["intervention_metric"]
        return import_module(f"{__package__}.subspace").run_subspace_analysis(**bound_arguments)

    setattr(module, DISPATCH_FUNCTION, dispatch_method)


def add_verdict_gate(module: Any) -> None:
    """Stop one of the host's analyses before it uses a subspace that Stage 1 rejected."""
    main = module.main
    read_metadata = module.load_subspace_metadata

    @wraps(main)
    def run_with_gate(cfg: Any) -> Any:
        artifacts = import_module(f"{__package__}.artifacts")
        host: Any = import_module("causalab.analyses.subspace")
        load_subspace = host.load_subspace_onto_target
        allow_rejected = cfg[module.ANALYSIS_NAME].get("allow_rejected", False)

        def read_gated_metadata(root: str, name: str, target_variable: str | None = None) -> Any:
            metadata = read_metadata(root, name, target_variable)
            best_cell = metadata.get("concept_cell")
            if best_cell:
                directory = Path(root, "subspace", name, target_variable or "", best_cell)
                artifacts.require_usable_subspace(directory, allow_rejected)
            return metadata

        def load_gated_subspace(
            target: Any, directory: str, *arguments: Any, **keywords: Any
        ) -> Any:
            artifacts.require_usable_subspace(Path(directory), allow_rejected)
            return load_subspace(target, directory, *arguments, **keywords)

        module.load_subspace_metadata = read_gated_metadata
        host.load_subspace_onto_target = load_gated_subspace
        try:
            return main(cfg)
        finally:
            module.load_subspace_metadata = read_metadata
            host.load_subspace_onto_target = load_subspace

    module.main = run_with_gate


MODULE_PATCHES = {SUBSPACE_MODULE: patch_subspace_dispatch} | {
    f"causalab.analyses.{name}.main": add_verdict_gate for name in GATED_ANALYSES
}


class _PatchingFinder(MetaPathFinder):
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in MODULE_PATCHES else None
        if spec:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_patch(module: Any) -> None:
                execute(module)
                MODULE_PATCHES[name](module)

            loader.exec_module = execute_and_patch
            return spec
        analysis, _, submodule = name.removeprefix("causalab.analyses.").partition(".")
        if not name.startswith("causalab.analyses.") or analysis not in PLUGIN_ANALYSES:
            return None
        if submodule == "main":
            return spec_from_file_location(name, Path(__file__).with_name(f"{analysis}.py"))
        return None if submodule else ModuleSpec(name, None, is_package=True)


def install_import_hook() -> None:
    if not any(isinstance(finder, _PatchingFinder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _PatchingFinder())
        for name in MODULE_PATCHES.keys() & sys.modules.keys():
            MODULE_PATCHES[name](sys.modules[name])
