"""The options of `synclm probe`, `synclm attention` and `synclm constituents`."""

import os
from dataclasses import dataclass

from synclm_fairseq.evaluation.options import ResultOptions, SizeOptions
from synclm_fairseq.options import DeviceOptions, define_option, validate_option
from synclm_fairseq.preprocessing.options import StanzaOptions


@dataclass(frozen=True)
class LinearMapOptions:
    """Options for fitting a linear map to frozen word vectors."""

    rank: int = define_option(128, "output dimensions of the linear map")
    max_epoch: int = define_option(30, "maximum number of training epochs")
    seed: int = define_option(1, "random seed of the initial weights and the batch order")
    scratch: str = define_option(
        "", "directory that caches the word vectors (default: the system's temporary directory)"
    )

    def __post_init__(self) -> None:
        validate_option(self, 0 < self.rank <= 4096, "rank", "from 1 to 4096")
        validate_option(self, self.max_epoch > 0, "max_epoch", "above 0")
        scratch_exists = os.path.isdir(self.scratch or ".")
        validate_option(self, scratch_exists, "scratch", "an existing directory")
        validate_option(self, 0 <= self.seed < 2**31, "seed", "from 0 to 2147483647")


@dataclass(frozen=True)
class ProbeOptions(SizeOptions, LinearMapOptions, ResultOptions):
    """Options of `synclm probe`."""

    layer: tuple[int, ...] = define_option(
        (), "layers to probe, from 1; -1 is the last (default: all)"
    )
    plot: str = define_option("", "plot the scores by layer to this PNG, SVG or PDF file")
    tree: str = define_option("", "plot a predicted tree against the gold tree to this file")
    sentence: int = define_option(
        0, "index of the test sentence for --tree, from 1 (default: one of about 12 words)"
    )

    def __post_init__(self) -> None:
        SizeOptions.__post_init__(self)
        LinearMapOptions.__post_init__(self)
        if self.tree:
            paths_differ = os.path.realpath(self.tree) != os.path.realpath(self.plot)
            validate_option(self, paths_differ, "tree", "a different file from --plot")


@dataclass(frozen=True)
class AttentionOptions(DeviceOptions):
    """Options of `synclm attention`."""

    text: str = define_option("", "the sentence to plot")
    parse: str = define_option("", "CoNLL-U file with that sentence's tree, whose arcs are marked")
    sentence: int = define_option(
        0, "instead of --text, the index of the sentence in --parse, from 1 (default: the first)"
    )
    treebank: tuple[str, ...] = define_option(
        (), "measure attention to syntactically related words over these files"
    )
    layer: tuple[int, ...] = define_option(
        (), "layers to average, from 1; -1 is the last (default: all)"
    )
    heads: tuple[int, ...] = define_option((), "attention heads to average, from 1 (default: all)")
    titles: tuple[str, ...] = define_option((), "a title for each model in the plot")
    overwrite: bool = define_option(False, "replace the plot in --out")

    def __post_init__(self) -> None:
        validate_option(self, all(head > 0 for head in self.heads), "heads", "1 or more")
        if self.sentence:
            is_selectable = bool(self.parse) and not self.text
            validate_option(self, is_selectable, "sentence", "given with --parse and no --text")


@dataclass(frozen=True)
class SpaceTrainingOptions(LinearMapOptions, DeviceOptions):
    """Options of `synclm constituents train`."""

    max_epoch: int = define_option(8, "number of training epochs")
    lr: float = define_option(1e-3, "Adam's initial learning rate, which decays linearly to 0")
    overwrite: bool = define_option(False, "replace the space in --out")

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_option(self, 0 < self.lr < 1, "lr", "above 0 and below 1")


@dataclass(frozen=True)
class SpaceInferenceOptions(DeviceOptions):
    """Options of the commands that load a trained constituent space."""

    model: str = define_option("", "current location of the space's MODEL, if it has moved")


@dataclass(frozen=True)
class SpaceParseOptions(SpaceInferenceOptions):
    """Options of `synclm constituents parse`."""

    sentence: int = define_option(0, "parse only this sentence of TEXT, from 1 (default: all)")


@dataclass(frozen=True)
class EntityRecallOptions(StanzaOptions, SpaceInferenceOptions):
    """Options of `synclm constituents recall`."""

    trees: tuple[str, ...] = define_option((), "a parser's bracketed trees for the same sentences")
    stanza: bool = define_option(False, "also parse the sentences with Stanza")
