"""The classifier as a fairseq model."""

from fairseq.models import BaseFairseqModel
from torch import Tensor, nn

from synclm_fairseq.modeling.encoder.classifier import ClassifierBatch


class FinetuningModel(BaseFairseqModel):
    """Adapts `classifier` to fairseq's trainer. Checkpoints store that attribute's name."""

    def __init__(self, classifier: nn.Module) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, batch: ClassifierBatch[Tensor]) -> Tensor:
        """Return the fp32 logits (rows, num_labels) of `batch`."""
        return self.classifier(batch)

    def set_num_updates(self, num_updates: int) -> None:
        """Ignore `num_updates`. No submodule uses it, and fairseq would visit each per update."""
