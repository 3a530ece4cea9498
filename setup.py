"""Adds the `.start` file (PEP 829), which pyproject.toml cannot declare, to the build."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

START_FILE_NAME = "synclm_compat.start"
START_ENTRY_POINT = "synclm_compat:install_patches"


class BuildWithStartFile(build_py):
    """The `build_py` command, extended to write the `.start` file at the wheel's root."""

    def run(self) -> None:
        """Build the packages, then write the `.start` file."""
        super().run()
        install_directory = self.get_finalized_command("install").install_lib
        output_directory = Path(install_directory if self.editable_mode else self.build_lib)
        (output_directory / START_FILE_NAME).write_text(f"{START_ENTRY_POINT}\n")


setup(cmdclass={"build_py": BuildWithStartFile})
