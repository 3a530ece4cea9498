"""The syntax of `--cluster-options`, a list of submitit's parameters."""

import re
import shlex

from synclm_fairseq.errors import InputError

ParameterValue = str | int | float | bool | list[str]

# A comma that no `KEY=` follows is part of a value, as in slurm_partition=short,long.
_SEPARATOR_PATTERN = re.compile(r",+(?=\s*[\w-]+\s*=)")
_DECIMAL_PATTERN = re.compile(r"\d+\.\d+")
_BOOLEANS = {"true": True, "false": False}
_COMMAND_KEYS = ("slurm_setup", "slurm_teardown")
_TASK_COUNT_KEY_PATTERN = re.compile(r"(slurm_)?(nodes|n?tasks_per_node)")
_TIME_KEY_PATTERN = re.compile(r"(slurm_)?(time|timeout_min)")


def parse_cluster_options(text: str) -> dict[str, ParameterValue]:
    """Return the parameters in `text`, which has the form `KEY=VALUE,...`.

    Raises:
        InputError: If `text` has another form, or a value that `synclm parse` cannot use.
    """
    parameters = {}
    for assignment in filter(None, _SEPARATOR_PATTERN.split(text.strip(", "))):
        key, _, value_text = map(str.strip, assignment.partition("="))
        if not key or not value_text:
            raise InputError(f"--cluster-options takes KEY=VALUE, not {assignment!r}.")
        value = _convert_value(key, value_text)
        if _TASK_COUNT_KEY_PATTERN.fullmatch(key) and value != 1:
            raise InputError(
                f"--cluster-options {assignment}: a job has one task, which uses all of its cores "
                "and GPUs. Raise --workers or cpus_per_task instead."
            )
        # submitit computes with the time limit when it requeues a job.
        if _TIME_KEY_PATTERN.fullmatch(key) and not isinstance(value, int):
            raise InputError(f"--cluster-options {assignment}: give a whole number of minutes.")
        parameters[key] = value
    return parameters


def _convert_value(key: str, text: str) -> ParameterValue:
    if key in _COMMAND_KEYS:
        return [text]
    if key == "slurm_srun_args":
        try:
            return shlex.split(text)
        except ValueError as error:
            raise InputError(f"--cluster-options {key}={text}: {error}.") from error
    if text.isdecimal():
        return int(text)
    if key.endswith("mem_gb") and _DECIMAL_PATTERN.fullmatch(text):
        return float(text)
    return _BOOLEANS.get(text.lower(), text)
