"""Access to `fixtures/format_v1`, the files that commit 21ade5e wrote."""

import json
import shutil
from pathlib import Path

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "format_v1"
MODEL_NAME = "synclm-fixtures/tiny-roberta"  # the stored name of the starting model, `model/`


def copy_fixtures(directory):
    shutil.copytree(FIXTURE_DIRECTORY, directory, dirs_exist_ok=True)


def read_expected(name):
    return json.loads((FIXTURE_DIRECTORY / "expected" / f"{name}.json").read_bytes())


def read_files(directory):
    """Return the bytes of each file under `directory`, by relative path, except hidden files."""
    return {
        path.relative_to(directory).as_posix(): path.read_bytes()
        for path in Path(directory).rglob("[!.]*")
        if path.is_file()
    }
