"""Python runs this first in each process that a test starts, where imports are most of the time."""

import runpy
from pathlib import Path

import interpreter_proxy

interpreter_proxy.delegate_command()  # does not return if the command runs preloaded

# By path, so that the package is not imported before fairseq's --user-dir asks for it.
startup = runpy.run_path(str(Path(__file__).parents[3] / "synclm_fairseq" / "startup.py"))
startup["raise_gc_threshold"]()
