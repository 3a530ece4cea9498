"""Conversion of a batch of NumPy arrays to tensors."""

from typing import Any

import numpy as np
import torch
from torch import Tensor


def to_tensors(batch: Any, device: torch.device | None = None) -> Any:
    """Convert each array or tensor in the nested dictionaries of `batch` to a tensor on `device`.

    Other values, such as the list of sequence lengths, stay on the host.
    """
    if isinstance(batch, dict):
        return {key: to_tensors(value, device) for key, value in batch.items()}
    if isinstance(batch, np.ndarray | Tensor):
        return torch.as_tensor(batch, device=device)
    return batch
