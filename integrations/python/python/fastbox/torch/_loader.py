"""A loader whose batches travel through fastbox's queues."""

import multiprocessing
from collections.abc import Callable, Sequence
from typing import Any

import numpy
import torch
from torch.utils import data
from torch.utils.data._utils import collate

from .. import _arrays
from ..multiprocessing import context, queues


class DataLoader(data.DataLoader):
    """`torch.utils.data.DataLoader`, with no file in `/dev/shm` and no descriptor for a batch.

    `default_collate` writes a batch where this process will read it. What another `collate_fn` makes
    is copied once.
    """

    multiprocessing_context: Any

    def __iter__(self) -> Any:
        if self.num_workers > 0 and not isinstance(self.multiprocessing_context, _Context):
            method = (self.multiprocessing_context or multiprocessing).get_start_method()
            self.multiprocessing_context = _Context(method)
        return super().__iter__()


class _Context(context.BaseContext):
    """Prepares each worker before PyTorch's loop runs in it."""

    def __init__(self, method: str) -> None:
        self._name = method

    def Process(self, target: Callable[..., None], args: Sequence[Any]) -> Any:
        return self.get_context(self._name).Process(target=_work, args=(target, *args))


def _work(loop: Callable[..., None], *args: Any) -> None:
    # A user may have registered a function of their own, as for padding.
    if collate.default_collate_fn_map.get(torch.Tensor) is collate.collate_tensor_fn:
        collate.default_collate_fn_map[torch.Tensor] = _stack
    # Of a worker's two queues, the second is for its batches. A wrong guess only costs a copy.
    _arrays.note_used([it for it in args if isinstance(it, queues.Queue)][-1]._writer)
    loop(*args)


def _stack(batch: Sequence[Any], **options: Any) -> Any:
    """Stands in for PyTorch's function, which stacks into a new file in `/dev/shm`."""
    first = batch[0]
    if first.is_nested or first.layout is not torch.strided or not first.is_cpu:
        return collate.collate_tensor_fn(batch, **options)
    nbytes = len(batch) * first.numel() * first.element_size()
    if first.is_quantized or not nbytes:
        return torch.stack(batch)
    memory = torch.from_numpy(_arrays.empty(nbytes, numpy.uint8))
    return torch.stack(batch, out=memory.view(first.dtype).view(len(batch), *first.shape))
