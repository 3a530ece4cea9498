"""A constituent space, trained once for all tests of this directory."""

import pytest

from tests.support.commands import DEMO, run_synclm


@pytest.fixture(scope="session")
def space_directory(shared_directory, non_roberta_model):
    """The `--out` of `synclm constituents train`. `stdout.json`, beside it, holds the output."""

    def train_space(directory):
        command = ["constituents", "train", non_roberta_model("distilbert"), "--max-epoch", 2]
        split_flags = ["--train", DEMO / "train", "--test", DEMO / "valid"]
        output = run_synclm(*command, *split_flags, "--out", directory / "space", "--json")
        (directory / "stdout.json").write_text(output.out)

    return shared_directory("space", train_space) / "space"
