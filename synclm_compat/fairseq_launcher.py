"""Run a fairseq command with the patches installed, whether or not the `.start` file exists.

    python -m synclm_compat.fairseq_launcher fairseq_cli.train '[["DATA", "--cpu"], ...]'

The second argument is a JSON list of argument lists. `cli_main` is called once for each.
"""

import atexit
import gc
import importlib
import json
import sys
from collections.abc import Sequence

from synclm_compat import install_patches

# At module level, because multiprocessing's spawn and forkserver children import the main module
# before they unpickle fairseq's objects.
install_patches()


def import_modules(module_names: Sequence[str]) -> None:
    """Import `module_names` without garbage collection, which would be a third of the time."""
    gc.disable()
    for module_name in module_names:
        importlib.import_module(module_name)
    gc.freeze()
    gc.enable()


def run_command(module_name: str, argument_lists: Sequence[Sequence[str]]) -> None:
    """Import `module_name`, and call its `cli_main` with each of `argument_lists` as `sys.argv`."""
    import_modules([module_name])
    atexit.register(gc.unfreeze)  # Triton reports objects that are frozen at exit as leaks.
    for arguments in argument_lists:
        sys.argv[1:] = arguments
        sys.modules[module_name].cli_main()


if __name__ == "__main__":
    run_command(sys.argv[1], json.loads(sys.argv[2]))
