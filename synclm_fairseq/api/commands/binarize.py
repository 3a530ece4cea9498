"""`synclm binarize` as a function."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from synclm_fairseq.call_context import enter_call
from synclm_fairseq.corpus.streams.manifest import Manifest
from synclm_fairseq.options import PathLike
from synclm_fairseq.preprocessing.binarize import binarize as binarize_streams


@dataclass(frozen=True)
class CorpusResult:
    """The output `directory` of `parse` or `binarize`, and its `manifest`, which has the counts."""

    directory: Path
    manifest: Manifest

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `--json` prints."""
        return self.manifest.to_dict()


def binarize(
    streams: PathLike,
    *,
    destdir: PathLike,
    workers: int = 0,
    overwrite: bool = False,
    verbose: bool = False,
) -> CorpusResult:
    """Write all streams in fairseq's binary format.

    Args:
        streams: The output directory of `parse`.
        destdir: The output directory.
        workers: The number of processes. 0 uses every core.
        overwrite: Replace other data in `destdir`.
        verbose: Print progress to standard error.
    """
    with enter_call(verbose=verbose):
        manifest = binarize_streams(
            Path(streams), Path(destdir), workers=max(workers, 0), overwrite=overwrite
        )
    return CorpusResult(Path(destdir), manifest)
