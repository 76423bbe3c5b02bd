"""The backend "fastbox" of `torch.distributed`, for CPU tensors on one machine.

A collective is over when its call returns, also with `async_op`. A send copies its tensor and returns,
and a receive takes place when it is waited for.
"""

import collections
import math
import os
import secrets
import sys
from collections.abc import Callable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from torch import distributed
from torch._C._distributed_c10d import _create_work_from_future
from torch.utils.dlpack import to_dlpack

from .. import _native
from .._errors import InvalidInput

Tensors = Sequence[Any]

_Op = distributed.ReduceOp
_OPS = {
    _Op.SUM: "sum",
    _Op.AVG: "sum",
    _Op.PRODUCT: "product",
    _Op.MIN: "min",
    _Op.MAX: "max",
    _Op.BAND: "and",
    _Op.BOR: "or",
    _Op.BXOR: "xor",
}


def _completed(result: object) -> Any:
    future = torch.futures.Future()
    future.set_result(result)
    return _create_work_from_future(future)


def _agree_on_name(store: Any, rank: int, size: int) -> str:
    # A store may outlive a group, so each meeting has a key of its own.
    key = f"fastbox/{(store.add('fastbox/arrivals', 1) - 1) // size}"
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    machine = f"{boot}/{os.readlink('/proc/self/ns/net')}"
    if rank == 0:
        store.set(key, f"torch-{secrets.token_hex(8)} {machine}")
    name, first_machine = store.get(key).decode().split()
    if machine != first_machine:
        raise InvalidInput(
            f"rank {rank} is on another machine or in another network namespace than rank 0; "
            'use "gloo" for such a group'
        )
    return str(name)


def _flatten(tensors: Tensors) -> Any:
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])


def _counts(tensors: Tensors) -> list[int]:
    return [tensor.numel() for tensor in tensors]


def _counts_of_rows(tensor: Any, rows: Sequence[int], ranks: int) -> list[int]:
    row = math.prod(tensor.shape[1:])
    return [count * row for count in rows] or [tensor.numel() // ranks] * ranks


class ProcessGroup(distributed.ProcessGroup):
    """The methods have the names and the arguments that PyTorch calls them with."""

    def __init__(self, store: Any, rank: int, size: int, timeout: timedelta) -> None:
        super().__init__(rank, size)
        self._timeout = timeout.total_seconds()
        options = {"timeout": self._timeout, "max_lent_bytes": sys.maxsize}
        self._group = _native.Group.join(_agree_on_name(store, rank, size), rank, size, options)
        self._name = self._description = ""
        # PyTorch only waits for the work of a call that is not asynchronous, so one serves for all.
        self._done = _completed(None)
        self._receives: list[_Receive] = []
        self._unexpected: collections.deque[tuple[int, int, Any]] = collections.deque()

    def _run(
        self,
        name: str,
        source: Any,
        target: Any,
        op: Any = None,
        root: int = 0,
        counts: list[list[int]] | None = None,
    ) -> None:
        if target is not None and not _is_dense(target):
            dense = _dense(target)
            self._run(name, source, dense, op, root, counts)
            target.detach().copy_(dense)
            return
        kind = op and op.op
        if op is not None and kind not in _OPS:
            raise InvalidInput(f"the backend has no {kind}; scale the tensor, and use SUM")
        given = None if source is None else to_dlpack(_dense(source))
        result = None if target is None else to_dlpack(target)
        self._group.collective(name, given, result, _OPS.get(kind), root, counts)
        if kind == _Op.AVG and (name != "reduce" or root == self._group.rank):
            target.detach().div_(self._group.size, rounding_mode=_rounding(target))

    def _run_into(self, name: str, source: Any, targets: Tensors, **options: Any) -> None:
        """For a result that is wanted as a tensor for each rank."""
        flat = source.new_empty(sum(_counts(targets)))
        self._run(name, source, flat, **options)
        for target, part in zip(targets, flat.split(_counts(targets)), strict=True):
            target.detach().copy_(part.view(target.shape))

    def _finish(self, result: object, opts: Any) -> Any:
        return _completed(result) if getattr(opts, "asyncOp", True) else self._done

    def allreduce(self, tensors: Tensors, opts: Any = None) -> Any:
        op = getattr(opts, "reduceOp", None) or _Op(opts or _Op.SUM)
        if isinstance(tensors, torch.Tensor):
            tensors = [tensors]
        for tensor in tensors:
            self._run("all_reduce", None, tensor, op)
        return self._finish(tensors, opts)

    allreduce_coalesced = allreduce

    def reduce(self, tensors: Tensors, opts: Any) -> Any:
        self._run("reduce", None, tensors[0], opts.reduceOp, opts.rootRank)
        return self._finish(tensors, opts)

    def broadcast(self, tensors: Tensors, opts: Any) -> Any:
        self._run("broadcast", None, tensors[0], root=opts.rootRank)
        return self._finish(tensors, opts)

    def allgather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None) -> Any:
        for targets, source in zip(outputs, inputs, strict=True):
            self._run_into("all_gather", source, targets, counts=[_counts(targets)])
        return self._finish(outputs[0], opts)

    def all_gather_single(self, output: Any, source: Any, opts: Any = None) -> Any:
        return self.all_gather_single_coalesced([output], [source], opts)

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Any:
        for output, source in zip(outputs, inputs, strict=True):
            self._run("all_gather", source, output)
        return self._finish(outputs, opts)

    def gather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any) -> Any:
        if self._group.rank == opts.rootRank:
            self._run_into("gather", inputs[0], outputs[0], root=opts.rootRank)
        else:
            self._run("gather", inputs[0], None, root=opts.rootRank)
        return self._finish(outputs[0] if outputs else [], opts)

    def scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any) -> Any:
        source = _flatten(inputs[0]) if self._group.rank == opts.rootRank else None
        self._run("scatter", source, outputs[0], root=opts.rootRank)
        return self._finish(outputs, opts)

    def reduce_scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any) -> Any:
        for output, parts in zip(outputs, inputs, strict=True):
            self._run(
                "reduce_scatter", _flatten(parts), output, opts.reduceOp, counts=[_counts(parts)]
            )
        return self._finish(outputs, opts)

    def reduce_scatter_single(self, output: Any, source: Any, opts: Any) -> Any:
        return self.reduce_scatter_single_coalesced([output], [source], opts)

    def reduce_scatter_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Any:
        for output, source in zip(outputs, inputs, strict=True):
            self._run("reduce_scatter", source, output, opts.reduceOp)
        return self._finish(outputs, opts)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Any:
        counts = [_counts(inputs), _counts(outputs)]
        self._run_into("all_to_all", _flatten(inputs), outputs, counts=counts)
        return self._finish(outputs, opts)

    def all_to_all_single(
        self, output: Any, source: Any, output_rows: list[int], rows: list[int], opts: Any = None
    ) -> Any:
        pairs = (source, rows), (output, output_rows)
        counts = [_counts_of_rows(tensor, split, self._group.size) for tensor, split in pairs]
        self._run("all_to_all", source, output, counts=counts)
        return self._finish([output], opts)

    # The names that earlier releases of PyTorch call.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def barrier(self, opts: Any = None) -> Any:
        self._group.barrier()
        return self._finish([], opts)

    def send(self, tensors: Tensors, rank: int, tag: int) -> Any:
        tensor = tensors[0].detach()
        # A tensor that is shared would not be copied.
        self._group.send(
            rank, (tag, tensor.clone() if tensor.is_shared() else tensor), 0, self._timeout
        )
        return _completed(tensors)

    def recv(self, tensors: Tensors, rank: int | None, tag: int) -> Any:
        receive = _Receive(tensors[0], rank, tag, self._receive_one)
        for index, message in enumerate(self._unexpected):
            if receive.take(*message):
                del self._unexpected[index]
                return receive
        self._receives.append(receive)
        return receive

    def recv_anysource(self, tensors: Tensors, tag: int) -> Any:
        return self.recv(tensors, None, tag)

    def _receive_one(self, rank: int | None, timeout: float | None) -> None:
        """Gives the next message to the oldest receive that it matches."""
        sender, (tag, tensor) = self._group.recv(
            rank, self._timeout if timeout is None else timeout
        )
        for index, receive in enumerate(self._receives):
            if receive.take(sender, tag, tensor):
                del self._receives[index]
                return
        self._unexpected.append((sender, tag, tensor))

    def shutdown(self) -> None:
        self._group.close()

    abort = shutdown

    def getBackendName(self) -> str:
        return "fastbox"

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description


def _is_dense(tensor: Any) -> bool:
    """Whether the tensor's memory holds its values in order.

    DLPack leaves out a conjugation or a negation that PyTorch has only noted.
    """
    return tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())


def _dense(tensor: Any) -> Any:
    if _is_dense(tensor):
        return tensor
    return tensor.detach().resolve_conj().resolve_neg().contiguous()


def _rounding(tensor: Any) -> str | None:
    return None if tensor.is_floating_point() or tensor.is_complex() else "trunc"


class _Receive(distributed.Work):
    def __init__(
        self, target: Any, rank: int | None, tag: int, advance: Callable[[int | None, Any], None]
    ) -> None:
        super().__init__()
        self._target, self._rank, self._tag, self._advance = target, rank, tag, advance
        self._is_done = False
        self._error: Exception | None = None

    def take(self, sender: int, tag: int, tensor: Any) -> bool:
        if tag != self._tag or self._rank not in (None, sender):
            return False
        self._rank, self._is_done, target = sender, True, self._target.detach()
        if (tensor.numel(), tensor.dtype) == (target.numel(), target.dtype):
            target.copy_(tensor.reshape(target.shape))
        else:
            self._error = InvalidInput(
                f"rank {sender} has sent {tensor.numel()} of {tensor.dtype}, and this rank expects "
                f"{target.numel()} of {target.dtype}; make the two agree"
            )
        return True

    def wait(self, timeout: timedelta | None = None) -> bool:
        while not self._is_done:
            self._advance(self._rank, timeout.total_seconds() if timeout else None)
        if self._error is not None:
            raise self._error
        return True

    def is_completed(self) -> bool:
        try:
            while not self._is_done:
                self._advance(self._rank, 0)
        except TimeoutError:
            pass
        return self._is_done

    def _source_rank(self) -> int | None:
        return self._rank
