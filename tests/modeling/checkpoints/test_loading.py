"""Resolution of a MODEL argument, and restricted loading of its file."""

import os

import pytest
import torch

from synclm_fairseq.errors import InputError
from synclm_fairseq.modeling.checkpoints.loading import load_model


class DirectoryCreator:
    """An object whose unrestricted unpickling would create the directory `path`."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_load_model_does_not_execute_pickled_code(tmp_path):
    marker_path = tmp_path / "executed"
    torch.save({"model": {}, "args": DirectoryCreator(marker_path)}, tmp_path / "model.pt")
    with pytest.raises(InputError, match="could run code"):
        load_model(str(tmp_path))
    assert not marker_path.exists()


@pytest.mark.parametrize(
    ("relative_path", "message"),
    [("truncated.pt", "is damaged"), ("empty", "holds no model"), ("missing", "no such model")],
)
def test_load_model_reports_invalid_path(fairseq_export, tmp_path, relative_path, message):
    (tmp_path / "truncated.pt").write_bytes((fairseq_export / "model.pt").read_bytes()[:5000])
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match=message):
        load_model(str(tmp_path / relative_path))
