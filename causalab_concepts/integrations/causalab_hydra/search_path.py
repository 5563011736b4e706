"""Hydra imports this in every program. It acts in causalab's runner alone."""

import sys
from pathlib import Path

from hydra.core.config_search_path import ConfigSearchPath
from hydra.plugins.search_path_plugin import SearchPathPlugin

HOST_CONFIG_SUFFIXES = ("causalab/configs", "causalab.configs", "causalab/runner/../configs")


class CausalabConceptsSearchPath(SearchPathPlugin):
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        main_spec = getattr(sys.modules.get("__main__"), "__spec__", None)
        is_host_runner = getattr(main_spec, "name", "").startswith("causalab.")
        paths = [entry.path.replace("\\", "/").rstrip("/") for entry in search_path.get_path()]
        if is_host_runner or any(path.endswith(HOST_CONFIG_SUFFIXES) for path in paths):
            from causalab_concepts.integrations.causalab_hydra import hook

            hook.install_import_hook()
            search_path.append("causalab-concepts", f"file://{Path(hook.__file__).parent}/configs")
