"""The checks of `synclm pretrain` before any work."""

from pathlib import Path

import pytest

from synclm_fairseq.corpus.readers.sources import Source
from synclm_fairseq.errors import InputError
from synclm_fairseq.pretraining.request import validate_tree_types
from synclm_fairseq.syntax.sampling.options import ObjectiveOptions


@pytest.mark.parametrize("file_format", ["brackets", "conll2012"])
def test_validate_tree_types_refuses_dependency_objective_without_heads(file_format):
    sources = {"train": [Source(file_format, Path("a"))]}
    validate_tree_types(sources, ObjectiveOptions.named("phrase"))
    with pytest.raises(InputError, match="Pass --objective phrase"):
        validate_tree_types(sources, ObjectiveOptions.named("paper"))
