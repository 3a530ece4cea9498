"""The options of `synclm parse`, from which its flags are derived."""

from dataclasses import dataclass

from synclm_fairseq.corpus.readers.options import TextOptions
from synclm_fairseq.errors import InputError
from synclm_fairseq.options import define_option, validate_option
from synclm_fairseq.preprocessing.cluster_options import parse_cluster_options

_PACKAGE_HELP = "Stanza's model package, such as craft"
_DIRECTORY_HELP = "directory of Stanza's models, if not Stanza's default"


@dataclass(frozen=True)
class StanzaOptions:
    """The parser of a command that parses a data set's sentences as an intermediate step."""

    lang: str = define_option("", "Stanza's language code; en if not given")
    stanza_package: str = define_option("", _PACKAGE_HELP)
    stanza_dir: str = define_option("", _DIRECTORY_HELP)


@dataclass(frozen=True)
class ParseOptions(TextOptions):
    """How a corpus is read and parsed, and where its shards are processed."""

    lang: str = define_option("", "language of raw text, as Stanza's code: en, fr, zh ...")
    stanza_package: str = define_option("default", _PACKAGE_HELP)
    stanza_dir: str = define_option("", _DIRECTORY_HELP)
    max_parsed_words: int = define_option(200, "a longer sentence of raw text gets no tree")
    skip_constituency: bool = define_option(
        False, "parse raw text without constituency trees, which only the phrase loss uses"
    )
    keep_malformed: bool = define_option(
        False, "keep a malformed treebank sentence, without a tree"
    )
    workers: int = define_option(0, "processes, or cluster jobs; 0 uses every core and GPU")
    cpu: bool = define_option(False, "use the CPU even where there is a GPU")
    cluster: str = define_option("", "process the shards through submitit", "slurm", "local")
    cluster_options: str = define_option(
        "", "submitit's parameters, as in slurm_partition=gpu,gpus_per_node=1"
    )
    overwrite: bool = define_option(
        False, "replace finished streams, even those of other input or options"
    )

    def __post_init__(self) -> None:
        validate_option(self, self.workers >= 0, "workers", "0 or more")
        validate_option(self, self.max_parsed_words >= 1, "max_parsed_words", "positive")
        if self.cluster and not self.workers:
            raise InputError("--cluster needs --workers, the number of jobs to submit.")
        parse_cluster_options(self.cluster_options)  # fails before the corpus is read
