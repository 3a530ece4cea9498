"""Running the commands of a page of the manual, with as few new interpreters as possible."""

import re
import shlex
import subprocess
from pathlib import Path

from tests.support.commands import ROOT, run_command, run_synclm

# With an empty PATH, bash calls this function for each external command, after all expansions.
RECORD_COMMANDS = """
command_not_found_handle() { printf '%q ' "$@"; echo; }
source() { :; }
PATH=/nonexistent
"""


def read_code_blocks(page_name, language):
    page = (ROOT / page_name).read_text("utf-8")
    return re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)


def list_commands(page_name):
    """Return the arguments of each command in the page's bash blocks, with loops unrolled."""
    script = RECORD_COMMANDS + "".join(read_code_blocks(page_name, "bash"))
    output = subprocess.check_output(["bash", "-euc", script], text=True)
    return [shlex.split(line) for line in output.splitlines()]


def create_links(targets_by_name):
    """Link each published model or data set to a tiny one, in the working directory."""
    checkout = {name: ROOT / name for name in ("preprocess", "recipes")}
    for name, target in (checkout | targets_by_name).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).symlink_to(target)


def run_page_command(command):
    """Run `command` in the working directory, and return its output."""
    if command[:2] == ["python", "preprocess/parse.py"]:  # test_preprocessing.py runs this wrapper
        command = ["synclm", "parse", *command[2:]]
    if command[0] == "synclm":
        return run_synclm(*command[1:]).out
    return run_command(*command, cwd=Path.cwd())


def run_page_commands(commands, extra_flags):
    """Run `commands`, and return their joined output.

    Args:
        commands: From `list_commands`.
        extra_flags: Flags that shorten a run, by the start of the commands that get them.
    """
    outputs = []
    for command in commands:
        flags = [
            text for start, text in extra_flags.items() if shlex.join(command).startswith(start)
        ]
        outputs.append(run_page_command([*command, *shlex.split(" ".join(flags))]))
    return "\n".join(outputs)
