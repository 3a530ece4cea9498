"""transformers' `from_pretrained`, with quiet logs, a fast offline fallback and short errors."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from huggingface_hub import constants, get_session, hf_hub_download

from synclm_fairseq.call_context import is_process_owner
from synclm_fairseq.console import log_message
from synclm_fairseq.errors import InputError, summarize_error

_MAX_CAUSE_CHARACTERS = 200
_MAX_TIMEOUT_SECONDS = 24 * 60 * 60
# Users disable the timeout with a huge value. Above 24 days it overflows in the HTTP client.
constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)


@cache
def _is_hub_reachable() -> bool:
    """Probe the hub once. transformers retries each file for minutes before it uses its cache."""
    try:
        get_session().head(constants.ENDPOINT, timeout=constants.HF_HUB_ETAG_TIMEOUT)
    except Exception:  # the HTTP client, and so its exceptions, differ between hub versions
        if not constants.HF_HUB_OFFLINE:
            log_message("Hugging Face is unreachable, so only its local cache is used.")
        return False
    return True


def _configure_logging() -> None:
    if not is_process_owner():
        return
    for client_name in ("httpx", "httpx2"):  # each logs every request at fairseq's log level
        logging.getLogger(client_name).setLevel(logging.WARNING)
    logging.getLogger("huggingface_hub").propagate = False  # it has a handler already


@contextmanager
def _report_load_errors(model_name: str) -> Iterator[bool]:
    """Yield whether to use only local files for `model_name`, and raise errors as `InputError`."""
    _configure_logging()
    is_local = Path(model_name).exists()
    try:
        yield is_local or not _is_hub_reachable()
    except Exception as error:  # the hub, the config and each weight format raise different types
        cause = summarize_error(error)
        if is_local:
            raise InputError(f"{model_name} cannot be loaded: {cause}") from error
        _is_hub_reachable.cache_clear()  # the network may be back when the caller retries
        raise InputError(
            f"{model_name} is not a local file or directory, and Hugging Face did not supply it: "
            f"{cause[:_MAX_CAUSE_CHARACTERS]} On a machine with no network, download it elsewhere "
            f"with `hf download {model_name} --local-dir DIR` and give DIR."
        ) from error


def find_snapshot_directory(model_name: str) -> Path:
    """Return the hub cache's directory for `model_name`. Only config.json is sure to be in it.

    Raises:
        InputError: If the model cannot be found.
    """
    with _report_load_errors(model_name) as local_files_only:
        config_path = hf_hub_download(model_name, "config.json", local_files_only=local_files_only)
    return Path(config_path).parent


def load_pretrained(auto_class: Any, model_name: str, **options: Any) -> Any:
    """Return `auto_class.from_pretrained(model_name, **options)`. Remote code is never run.

    Raises:
        InputError: If the model cannot be found or loaded.
    """
    from synclm_fairseq.modeling.transformers_encoder.construction import configure_logging

    configure_logging()
    with _report_load_errors(model_name) as local_files_only:
        return auto_class.from_pretrained(
            model_name, trust_remote_code=False, local_files_only=local_files_only, **options
        )
