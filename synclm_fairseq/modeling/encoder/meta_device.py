"""Construction of modules whose parameters are assigned afterwards."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode


class _SkipInitializers(TorchFunctionMode):
    """Makes the functions of `torch.nn.init` do nothing. On the meta device, they import SymPy."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(function, "__module__", None) == nn.init.__name__:
            return kwargs["tensor"]
        return function(*args, **kwargs)


@contextmanager
def use_meta_device() -> Iterator[None]:
    """Create the block's modules without allocating or initializing their parameters."""
    with torch.device("meta"), _SkipInitializers():
        yield
