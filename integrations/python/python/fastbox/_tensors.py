"""Sends PyTorch's tensors as arrays, where PyTorch would make a file in `/dev/shm` for each.

A tensor that the program has shared itself stays shared, by PyTorch's own means.
"""

from collections.abc import Callable
from typing import Any

import numpy
import torch

# NumPy lacks some of PyTorch's types, so all travel as integers of their size.
_BY_SIZE = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.complex128}


def _reduce_tensor(tensor: Any) -> Any:
    is_dense = tensor.is_cpu and tensor.layout is torch.strided
    is_special = tensor.is_nested or tensor.is_quantized or not tensor.is_leaf
    if not is_dense or is_special or tensor.is_shared():
        return NotImplemented
    bits = tensor.detach().resolve_conj().resolve_neg().view(_BY_SIZE[tensor.element_size()])
    array = numpy.from_dlpack(bits) if tensor.numel() else tensor.shape
    is_parameter = type(tensor) is torch.nn.Parameter
    return _rebuild_tensor, (array, tensor.dtype, tensor.requires_grad, is_parameter)


def _rebuild_tensor(array: Any, dtype: Any, requires_grad: bool, is_parameter: bool) -> Any:
    if isinstance(array, numpy.ndarray):
        tensor = torch.from_numpy(array).view(dtype)
    else:
        tensor = torch.empty(array, dtype=dtype)
    if is_parameter:
        return torch.nn.Parameter(tensor, requires_grad)
    return tensor.requires_grad_() if requires_grad else tensor


def _reduce_storage(storage: Any) -> Any:
    """The other kinds of tensor, and subclasses, are pickled by way of their storage."""
    if storage.device.type != "cpu" or storage.is_shared():
        return NotImplemented
    return torch.Tensor.untyped_storage, (torch.empty(0, dtype=torch.uint8).set_(storage),)


REDUCERS: dict[type, Callable[[Any], Any]] = {
    torch.Tensor: _reduce_tensor,
    torch.nn.Parameter: _reduce_tensor,
    torch.UntypedStorage: _reduce_storage,
}
