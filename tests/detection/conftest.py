"""A run with an exported detector."""

import pytest

from synclm_fairseq.detection.export import export_detector
from tests.support.detectors import sample_head_weights, write_checkpoint


@pytest.fixture(scope="session")
def detection_run(shared_directory, model):
    """A run directory with a checkpoint and a detector, whose head is random."""

    def write_run(directory):
        checkpoint_path = write_checkpoint(directory, model, sample_head_weights(model))
        export_detector(checkpoint_path, directory / "detector")

    return shared_directory("detection_run", write_run)
