"""The options of the pre-training task, other than those of masking."""

from dataclasses import dataclass, fields

from synclm_fairseq.errors import InputError
from synclm_fairseq.options import PRECISION_CHOICES, define_option, validate_option
from synclm_fairseq.syntax.blocks import BREAK_MODES

DEFAULT_SEQUENCE_LENGTH = 512
MIN_SEQUENCE_LENGTH = 4


@dataclass
class TaskOptions:
    """The initial model, the blocks and the compute settings. The constructor validates them."""

    init_from: str = define_option(
        "", "MODEL to start from: a Hugging Face or fairseq model, by name or path"
    )
    tokens_per_sample: int = define_option(
        0, "sequence length of a block; 0 is 512, or the model's limit if that is lower"
    )
    sample_break_mode: str = define_option(
        "complete", "where blocks are cut: complete, complete_doc or none", *BREAK_MODES
    )
    global_batch: int = define_option(
        0, "blocks in an update over all devices; determines --batch-size and --update-freq"
    )
    embeddings: str = define_option(
        "trained",
        "whether the token embeddings, which the output layer shares, are trained or frozen",
        "trained",
        "frozen",
    )
    precision: str = define_option(
        "auto", "compute dtype of the matmuls: auto, fp32, bf16 or fp16", *PRECISION_CHOICES
    )
    compile: str = define_option(
        "auto",
        "torch.compile the layers: on, off, or auto (long runs on recent GPUs)",
        "auto",
        "on",
        "off",
    )
    peak_tflops: float = define_option(
        0.0, "peak TFLOP/s of a device, for the logged MFU; 0 measures it"
    )
    allow_changes: bool = define_option(False, "resume although the data or the objective changed")

    def __post_init__(self) -> None:
        # fairseq's parser does not check the choices of `define_option`.
        for option in fields(self):
            if choices := option.metadata.get("one_of"):
                is_valid = getattr(self, option.name) in choices
                validate_option(self, is_valid, option.name, f"one of {', '.join(choices)}")

    def resolve_sequence_length(self, max_positions: int) -> int:
        """Return the maximum length of a block, for a model with the limit `max_positions`.

        Raises:
            InputError: If `tokens_per_sample` is out of range.
        """
        sequence_length = self.tokens_per_sample or min(DEFAULT_SEQUENCE_LENGTH, max_positions)
        if not MIN_SEQUENCE_LENGTH <= sequence_length <= max_positions:
            raise InputError(
                f"--tokens-per-sample must be from {MIN_SEQUENCE_LENGTH} to the model's limit, "
                f"{max_positions}, not {sequence_length}."
            )
        return sequence_length
