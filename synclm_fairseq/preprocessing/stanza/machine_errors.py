"""Telling a failure of the machine from a failure of Stanza on a sentence, which is stored."""

import re
from collections.abc import Iterator

import torch

from synclm_fairseq.errors import InputError, summarize_error

# torch raises a plain RuntimeError for these failures of its CPU allocator and CUDA's libraries.
_ALLOCATION_ERROR_PATTERN = re.compile(
    r"DefaultCPUAllocator|std::bad_alloc|^CUDA (error: )?out of memory|STATUS_\w*ALLOC\w*_FAILED"
)
_DEVICE_ERROR_PATTERN = re.compile(r"(CUDA|cuDNN) error")


def _iter_causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield `error` and its causes. The dependency parser wraps torch's out-of-memory error."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def raise_for_machine_error(error: Exception, *, can_split_batch: bool) -> None:
    """Raise `InputError` if `error` is caused by the machine, so that a rerun retries the text.

    With `can_split_batch`, a lack of memory is not raised, since a smaller batch may fit.
    """
    for cause in _iter_causes(error):
        message = str(cause) if isinstance(cause, RuntimeError) else ""
        is_allocation_error = bool(_ALLOCATION_ERROR_PATTERN.search(message))
        if is_allocation_error or isinstance(cause, MemoryError | torch.OutOfMemoryError):
            if can_split_batch:
                return
            raise InputError(
                "Stanza ran out of memory on one sentence. Run the command again with more free "
                "memory, such as with fewer --workers or with --cpu. Finished parses are kept."
            ) from error
        if isinstance(cause, torch.AcceleratorError) or _DEVICE_ERROR_PATTERN.match(message):
            raise InputError(
                f"The GPU failed while Stanza was parsing: {summarize_error(cause)}. Run the "
                "command again, on another GPU or with --cpu. Finished parses are kept."
            ) from error
