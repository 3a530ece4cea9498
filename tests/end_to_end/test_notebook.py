"""The example notebook, in a Jupyter kernel with a tiny model."""

import nbformat
from nbclient import NotebookClient

from tests.support.commands import ROOT
from tests.support.manual import create_links

STATE_CELL = """
import gc, logging, signal, sys
import torch, transformers

def get_state():
    return {
        "threads": torch.get_num_threads(),
        "seed": torch.initial_seed(),
        "is_grad_enabled": torch.is_grad_enabled(),
        "gc": (gc.isenabled(), gc.get_threshold()),
        "logging": (logging.root.level, list(logging.root.handlers)),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "transformers_verbosity": transformers.logging.get_verbosity(),
        "transformers_progress": transformers.logging.is_progress_bar_enabled(),
        "main_module": sys.modules["__main__"],
    }

initial_state = get_state()
"""
CHECK_CELL = """
from synclm_fairseq.hardware import _configure_allocator

assert _configure_allocator.cache_info().currsize == 0
changed_names = [name for name, value in get_state().items() if value != initial_state[name]]
assert not changed_names, changed_names
(prediction,) = predictor(["a text"])
assert prediction.label in ("bees", "bread", "glaciers") and 1 / 3 <= prediction.score <= 1
assert 0 <= finetuned.scores["accuracy"] <= 1
"""


def test_notebook_runs_quietly_and_keeps_process_state(roberta, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    create_links({"distilbert/distilroberta-base": roberta})
    notebook = nbformat.read(ROOT / "examples" / "quickstart.ipynb", as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    for cell in cells:
        cell.source = cell.source.replace("max_update=60", "max_update=2")
    notebook.cells = [nbformat.v4.new_code_cell(STATE_CELL), *cells]
    notebook.cells.append(nbformat.v4.new_code_cell(CHECK_CELL))

    NotebookClient(notebook, timeout=600).execute()

    outputs = [output for cell in cells for output in cell.outputs]
    assert [output for output in outputs if output.output_type != "execute_result"] == []
    assert sum("image/png" in output.data for output in outputs) == 3
