"""The arguments of `synclm pretrain`, the layout of its output, and the checks before any work."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from synclm_fairseq.corpus.readers.sources import Source
from synclm_fairseq.corpus.streams.block_dataset import resolve_data_directories
from synclm_fairseq.corpus.streams.manifest import Manifest
from synclm_fairseq.detection.detector import DETECTOR_DIRECTORY
from synclm_fairseq.errors import InputError
from synclm_fairseq.preprocessing.options import ParseOptions
from synclm_fairseq.preprocessing.parse import find_inputs
from synclm_fairseq.pretraining.budget import BUDGET_FILE, RunBudget
from synclm_fairseq.pretraining.options import PretrainOptions
from synclm_fairseq.syntax.sampling.batch_builder import list_sampled_objectives
from synclm_fairseq.syntax.sampling.options import ObjectiveOptions
from synclm_fairseq.trainer.resume import LAST_CHECKPOINT_FILE

SourcesBySplit = Mapping[str, Sequence[Source]]


@dataclass(frozen=True)
class PretrainRequest:
    """The arguments of one invocation of `synclm pretrain`.

    Attributes:
        input_paths: The files, directories or globs of the splits `train` and `valid`.
        model_name: The MODEL to start from.
        output_directory: The run's directory, `--out`.
        training_flags: Further flags for fairseq-train.
        binarized_data: A DATA argument, instead of `input_paths`.
        options: The objective, length and parallelism of the run.
        parse_options: The options of `synclm parse`.
    """

    input_paths: Mapping[str, Sequence[str]]
    model_name: str
    output_directory: Path
    training_flags: Sequence[str] = ()
    binarized_data: str = ""
    options: PretrainOptions = PretrainOptions()
    parse_options: ParseOptions = ParseOptions()

    @property
    def checkpoint_path(self) -> Path:
        """The run's last checkpoint."""
        return self.output_directory / "checkpoints" / LAST_CHECKPOINT_FILE

    @property
    def model_directory(self) -> Path:
        """The directory of the Hugging Face export."""
        return self.output_directory / "model"

    @property
    def detector_directory(self) -> Path:
        """The directory of the token classifier, for a run with the detection objective."""
        return self.output_directory / DETECTOR_DIRECTORY

    @property
    def budget_path(self) -> Path:
        """The file of the run's `RunBudget`."""
        return self.output_directory / BUDGET_FILE

    def read_stored_budget(self) -> RunBudget | None:
        """Return the budget of the run to resume. A run without a checkpoint has none yet."""
        if self.checkpoint_path.exists() and self.budget_path.exists():
            return RunBudget.read(self.budget_path)
        return None


def find_corpus_sources(request: PretrainRequest) -> SourcesBySplit:
    """Return the input files of each split of `request`, or nothing if it has binarized data.

    Raises:
        InputError: If `request` has no corpus or two, or binarized data without a valid split.
    """
    if bool(request.binarized_data) == any(request.input_paths.values()):
        raise InputError("Give either --train (and --valid), or --data.")
    if request.binarized_data:
        data_directories = resolve_data_directories(request.binarized_data)
        manifests = [Manifest.require(directory) for directory in data_directories]
        if not any("valid" in manifest.splits for manifest in manifests):
            raise InputError(
                f"{request.binarized_data} has no valid split. Parse with --valid or --hold-out."
            )
        return {}
    if not request.input_paths["train"]:
        raise InputError("--valid needs --train.")
    return find_inputs(request.input_paths, request.parse_options)


def validate_output_directory(request: PretrainRequest, *, allow_changes: bool) -> None:
    """Raise `InputError` if `request` would overwrite the data of its run.

    `allow_changes` is the task's `--allow-changes`, which permits new data.
    """
    checkpoint_path = request.checkpoint_path
    model_directory = request.model_directory
    if checkpoint_path.exists() and request.parse_options.overwrite and not allow_changes:
        raise InputError(
            f"--overwrite would replace the data of the run in {request.output_directory}. Omit "
            "it to resume. To restart training and reuse the parses, first delete "
            f"{checkpoint_path.parent} and {model_directory}."
        )


def validate_tree_types(sources: SourcesBySplit, objective: ObjectiveOptions) -> None:
    """Raise `InputError` if `objective` needs dependency trees that `sources` cannot have."""
    if not sources:
        return
    has_only_brackets = all(
        source.format in ("brackets", "conll2012") for source in sources["train"]
    )
    needs_dependencies = any(name != "phrase" for name in list_sampled_objectives(objective))
    if has_only_brackets and needs_dependencies:
        raise InputError("Bracketed trees alone give no dependency trees. Pass --objective phrase.")
