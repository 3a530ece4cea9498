"""The patches in `synclm_compat`, in subprocesses with and without the `.start` file."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile

import pytest
import torch

from synclm_fairseq.startup import build_fairseq_command
from tests.support.commands import ROOT

requires_start_files = pytest.mark.skipif(
    not hasattr(sys.modules["site"], "StartupState"), reason="Python does not implement PEP 829"
)


def run_command(*command, working_directory):
    """Run `command` with the checkout on PYTHONPATH, and return its stdout and stderr."""
    result = subprocess.run(
        [str(argument) for argument in command],
        cwd=working_directory,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stdout[-3000:]
    return result.stdout


def create_environment(directory):
    """Create a venv that imports this one's libraries but skips its `.start` files."""
    venv.create(directory, symlinks=True)
    (site_packages,) = directory.glob("lib/*/site-packages")
    (site_packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    return directory / "bin" / "python", site_packages


@pytest.fixture(scope="module")
def python_without_start_file(tmp_path_factory):
    directory = tmp_path_factory.mktemp("without_start_file")
    interpreter, _ = create_environment(directory)
    script = "import sys; assert 'synclm_compat' not in sys.modules"
    run_command(interpreter, "-c", script, working_directory=directory)
    return interpreter


@pytest.fixture(scope="module")
def python_with_start_file(tmp_path_factory):
    """An interpreter with the `.start` file from a wheel that setup.py built."""
    source_directory = tmp_path_factory.mktemp("source")
    for name in ("setup.py", "pyproject.toml", "README.md", "synclm_fairseq/__init__.py"):
        (source_directory / name).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / name, source_directory / name)
    shutil.copytree(ROOT / "synclm_compat", source_directory / "synclm_compat")
    script = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    run_command(sys.executable, "-c", script, working_directory=source_directory)
    interpreter, site_packages = create_environment(tmp_path_factory.mktemp("with_start_file"))
    with zipfile.ZipFile(next(source_directory.glob("dist/*.whl"))) as wheel:
        assert "synclm_compat/legacy_serialization.py" in wheel.namelist()
        assert not [name for name in wheel.namelist() if name.endswith(".pth")]
        wheel.extract("synclm_compat.start", site_packages)
    return interpreter


@pytest.fixture
def legacy_directory(fairseq_export, tmp_path):
    """A fairseq export whose checkpoint is in torch's pre-1.6 format."""
    directory = shutil.copytree(fairseq_export, tmp_path / "legacy")
    state = torch.load(fairseq_export / "model.pt", weights_only=True)
    torch.save(state, directory / "model.pt", _use_new_zipfile_serialization=False)
    return directory


@requires_start_files
def test_start_file_patches_fairseq_and_hydra(python_with_start_file, legacy_directory, tmp_path):
    script = """
import sys
assert not {"torch", "fairseq", "hydra", "synclm_fairseq"} & sys.modules.keys()
from fairseq import checkpoint_utils, options
from hydra._internal.utils import get_args_parser

get_args_parser()
arguments = options.get_training_parser().parse_args(["--max-tokens", "7"])
assert arguments.max_tokens == 7
models, _ = checkpoint_utils.load_model_ensemble(
    [sys.argv[1] + "/model.pt"], {"data": sys.argv[1]}
)
assert not {"synclm_fairseq", "sklearn"} & sys.modules.keys()
from fairseq.criterions.sentence_prediction import acc_and_f1
import numpy
assert acc_and_f1(numpy.array([1, 1]), numpy.array([1, 1]))["f1"] == 1  # a deferred import
print(type(models[0]).__name__)
"""
    command = [python_with_start_file, "-c", script, legacy_directory]
    assert run_command(*command, working_directory=tmp_path).endswith("RobertaModel\n")


@pytest.mark.parametrize(
    "statements",
    ["install_patches(); import stanza", "import stanza; install_patches()"],
    ids=["before_import", "after_import"],
)
def test_install_patches_enables_legacy_loading_for_stanza(
    python_without_start_file, tmp_path, statements
):
    torch.save(torch.arange(3), tmp_path / "model.pt", _use_new_zipfile_serialization=False)
    script = f"""
import sys, torch
from synclm_compat import install_patches
{statements}
finder_count = len(sys.meta_path)
install_patches()
assert len(sys.meta_path) == finder_count
assert torch.load("model.pt", weights_only=True).tolist() == [0, 1, 2]
"""
    run_command(python_without_start_file, "-c", script, working_directory=tmp_path)


def test_cli_runs_without_start_file(python_without_start_file, legacy_directory, tmp_path):
    command = [python_without_start_file, "-m", "synclm_fairseq", "export", legacy_directory]
    run_command(*command, "--to", "fairseq", "--out", "export", working_directory=tmp_path)
    assert zipfile.is_zipfile(tmp_path / "export" / "model.pt")


def test_api_runs_without_start_file(python_without_start_file, legacy_directory, tmp_path):
    script = "import sys; from synclm_fairseq.api import load_model; load_model(sys.argv[1])"
    command = [python_without_start_file, "-c", script, legacy_directory]
    run_command(*command, working_directory=tmp_path)


def test_parse_script_runs_without_start_file(
    python_without_start_file, stanza_directory, fairseq_export, tmp_path
):
    (tmp_path / "input.txt").write_text("The dog barks at the moon.\n")
    command = [python_without_start_file, ROOT / "preprocess" / "parse.py"]
    command += ["--train", "input.txt", "--tokenizer", fairseq_export, "--out", "streams"]
    command += ["--lang", "en", "--stanza-dir", stanza_directory]
    run_command(*command, working_directory=tmp_path)
    assert (tmp_path / "streams" / "train.head").read_text().strip()


def test_fairseq_command_runs_worker_processes_without_start_file(
    python_without_start_file, tmp_path
):
    (tmp_path / "train.txt").write_text("a b c\n" * 20)
    arguments = ["--only-source", "--trainpref", "train.txt", "--destdir", "data", "--workers", "2"]
    _, *interpreter_arguments = build_fairseq_command("preprocess", [arguments])
    run_command(python_without_start_file, *interpreter_arguments, working_directory=tmp_path)
    assert (tmp_path / "data" / "train.bin").stat().st_size == 20 * 4 * 2
