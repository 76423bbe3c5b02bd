"""One-way transports behind one interface. Each is made before the fork, and opened after it."""

import ctypes
import multiprocessing
import os
import pickle
import secrets
import time
from collections.abc import Callable
from typing import Any, Protocol

import numpy

import fastbox.multiprocessing

Put = Callable[[Any], object]
Get = Callable[[], Any]


class Transport(Protocol):
    def sender(self) -> Put: ...
    def receiver(self) -> Get: ...


class OfQueue:
    def __init__(self, queue: Any) -> None:
        self._queue = queue

    def sender(self) -> Put:
        return self._queue.put  # type: ignore[no-any-return]

    def receiver(self) -> Get:
        return self._queue.get  # type: ignore[no-any-return]


def standard(maxsize: int, nbytes: int) -> Transport:
    return OfQueue(multiprocessing.get_context("fork").Queue(maxsize))


def ours(maxsize: int, nbytes: int) -> Transport:
    return OfQueue(fastbox.multiprocessing.Queue(maxsize))


def faster_fifo(maxsize: int, nbytes: int) -> Transport:
    from faster_fifo import Queue

    return OfQueue(Queue(max_size_bytes=(maxsize + 1) * (nbytes + 1024), maxsize=maxsize))


class Zmq:
    """PUSH and PULL over `ipc://`. An array goes without a pickle, and with `copy=False`."""

    def __init__(self, maxsize: int, nbytes: int) -> None:
        self._address, self._maxsize = f"ipc://@fastbox-bench-{secrets.token_hex(8)}", maxsize
        self._is_array = nbytes > 1024

    def _socket(self, kind: str) -> Any:
        import zmq

        socket = zmq.Context().socket(getattr(zmq, kind))
        socket.hwm = self._maxsize
        return socket

    def sender(self) -> Put:
        socket = self._socket("PUSH")
        socket.connect(self._address)
        return (
            (lambda array: socket.send(array, copy=False)) if self._is_array else socket.send_pyobj
        )

    def receiver(self) -> Get:
        socket = self._socket("PULL")
        socket.bind(self._address)
        if self._is_array:
            return lambda: numpy.frombuffer(socket.recv(copy=False), numpy.float32)
        return socket.recv_pyobj  # type: ignore[no-any-return]


class Iceoryx2:
    """Slices of bytes, which the receiver polls for. An array goes without a pickle, and is read in place."""

    def __init__(self, maxsize: int, nbytes: int) -> None:
        self._name, self._maxsize, self._nbytes = f"bench-{secrets.token_hex(8)}", maxsize, nbytes
        self._is_array = nbytes > 1024

    def _service(self) -> Any:
        import iceoryx2

        iceoryx2.set_log_level(iceoryx2.LogLevel.Error)
        node = iceoryx2.NodeBuilder.new().signal_handling_mode(iceoryx2.SignalHandlingMode.Disabled)
        service = node.create(iceoryx2.ServiceType.Ipc).service_builder(
            iceoryx2.ServiceName.new(self._name)
        )
        service = service.publish_subscribe(iceoryx2.Slice[ctypes.c_uint8]).max_subscribers(1)
        return (
            service.subscriber_max_buffer_size(self._maxsize)
            .enable_safe_overflow(False)
            .open_or_create()
        )

    def sender(self) -> Put:
        publisher = self._service().publisher_builder().initial_max_slice_len(self._nbytes).create()

        def put(item: Any) -> None:
            source, size = (
                (item.ctypes.data, item.nbytes)
                if self._is_array
                else (it := pickle.dumps(item), len(it))
            )
            # A send returns how many subscribers have got it.
            while True:
                sample = publisher.loan_slice_uninit(size)
                ctypes.memmove(sample.payload_ptr, source, size)
                if sample.assume_init().send():
                    return

        return put

    def receiver(self) -> Get:
        subscriber, held = self._service().subscriber_builder().create(), [None]

        def get() -> Any:
            held[0], deadline = None, time.monotonic() + 2
            while (sample := subscriber.receive()) is None:
                if time.monotonic() > deadline:
                    raise TimeoutError("a message never arrived")
                os.sched_yield()
            held[0], view = sample, sample.payload().as_memory_view()
            return numpy.frombuffer(view, numpy.float32) if self._is_array else pickle.loads(view)

        return get


# Each takes the most items that may be queued, and the most bytes of one.
TRANSPORTS: dict[str, Callable[[int, int], Transport]] = {
    "fastbox": ours,
    "multiprocessing": standard,
    "faster_fifo": faster_fifo,
    "zmq": Zmq,
    "iceoryx2": Iceoryx2,
}
