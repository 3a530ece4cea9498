"""The time and memory of `fairseq-train` before its first update, by corpus size."""

import argparse
import tempfile
from pathlib import Path

from process import run_python
from tabulate import tabulate
from workload import describe_hardware, prepare_corpus, write_random_model

from synclm_fairseq.corpus.streams.manifest import MANIFEST_FILE
from synclm_fairseq.corpus.streams.mmap_file import MmapFile, get_part_name
from synclm_fairseq.modeling.checkpoints.loading import export_model
from synclm_fairseq.pretraining.hyperparameters import build_base_flags

PART_TOKENS = 2_000_000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=int, nargs="+", default=[2, 10, 100], help="of tokens")
    arguments = parser.parse_args()

    rows = []
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        model = write_random_model(directory / "model", "tiny")
        export_model(model, "fairseq", directory / "initial")
        data_directory = prepare_corpus(directory, [], model, PART_TOKENS)
        # The manifest lists one part, and the other parts will be hard links to it.
        (data_directory / MANIFEST_FILE).unlink()
        first_part_files = list(data_directory.glob("*/train.*"))
        part_size = MmapFile.open(data_directory / "tokens" / "train.bin").size
        part_count = 1

        command = ["-m", "fairseq_cli.train"]
        command += build_base_flags(data_directory, str(directory / "initial"))
        command += ["--batch-size", 8, "--max-update", 1, "--disable-validation", "--no-save"]
        command += ["--log-interval", 1, "--log-format", "json", "--save-dir", directory / "unused"]
        for millions in sorted(arguments.millions):
            while part_count * part_size < millions * 10**6:
                for path in first_part_files:
                    path.with_stem(get_part_name("train", part_count)).hardlink_to(path)
                part_count += 1
            result = run_python(*command)
            seconds = next(
                timestamp for timestamp, line in result.lines if "| train_inner |" in line
            )
            rows.append([part_count * part_size, seconds, result.peak_gib])
    print(describe_hardware())
    headers = ["tokens", "seconds to the first update", "peak GiB"]
    print(tabulate(rows, headers, floatfmt=("", ".1f", ".2f"), intfmt=","))


if __name__ == "__main__":
    main()
