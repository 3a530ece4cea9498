"""The InfoNCE contrastive loss."""

from torch import Tensor

from synclm_fairseq.objectives.base import ObjectiveOutput


def compute_info_nce(similarity: Tensor, temperature: float) -> Tensor:
    """Eq. 1: `similarity` (anchors, 1 + negatives) -> (anchors,). Column 0 is the positive."""
    return -(similarity / temperature).log_softmax(1)[:, 0]


def compute_contrastive_output(similarity: Tensor, temperature: float) -> ObjectiveOutput:
    """Return InfoNCE at `temperature`, and whether the positive strictly exceeds each negative."""
    is_correct = similarity[:, 0] > similarity[:, 1:].amax(1)
    return ObjectiveOutput(compute_info_nce(similarity, temperature), is_correct)
