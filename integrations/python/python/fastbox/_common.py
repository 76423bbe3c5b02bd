"""What links, topics, calls and groups have in common."""

import os
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Generic, NamedTuple, Protocol, Self, TypedDict, TypeVar

if TYPE_CHECKING:
    from ._asyncio import Waiters

T = TypeVar("T")
Name = str | os.PathLike[str]


class Options(TypedDict, total=False):
    """The keywords of every constructor. Sizes are in bytes, and times in seconds.

    They are `timeout`, `allow_user`, `allow_any_user`, `allow_pickle`, `max_message`, `history`,
    `background_thread`, `spin`, `fifo_size`, `max_lent_bytes` and `max_held_bytes`.
    """

    timeout: float | None
    """Limits connecting, joining and collectives. With one, connecting also waits for the name."""
    allow_user: int | Sequence[int]
    """More users to talk to, by their ids. Both sides must allow each other."""
    allow_any_user: bool
    """Talks to every user."""
    allow_pickle: bool
    """Loads the pickles of every peer, or of none. By default it loads only this user's."""
    max_message: int
    """The longest message that this side accepts."""
    history: int
    """How many of its last messages a publisher keeps for subscribers that come later."""
    background_thread: bool
    """Whether the members of topics may share a thread, which answers newcomers."""
    spin: float
    """The longest that a wait spins before it sleeps."""
    fifo_size: int
    """The ring that this side sends short messages through."""
    max_lent_bytes: int
    """The long messages on their way to one peer, past which a send waits."""
    max_held_bytes: int
    """The long messages of one peer that this side keeps in place, past which it copies them."""


class Credentials(NamedTuple):
    """Who a peer is, as the kernel says. It has no `pid` if it is in another pid namespace."""

    pid: int | None
    uid: int
    gid: int


class _Closable(Protocol):
    def close(self) -> None: ...


Native = TypeVar("Native", bound=_Closable)


class Resource(Generic[Native]):
    """An object of the native module's, which `with` and `async with` close."""

    def __init__(self, native: Native) -> None:
        if isinstance(native, str):
            raise TypeError(f"make a {type(self).__name__} with one of its class methods")
        self._native = native

    def close(self) -> None:
        """Closes it. A call that waits in another thread or task then raises `InvalidInput`."""
        self._native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()


class Source:
    """Something that tasks can wait for. It imports asyncio only when one does."""

    def __init__(self, arm: Callable[[], int | None] | None) -> None:
        self._arm = arm
        self._waiters: Waiters | None = None

    def retry(
        self,
        attempt: Callable[[], T],
        timeout: float | None,
        is_ready: Callable[[], bool] | None = None,
    ) -> Awaitable[T]:
        """Repeats `attempt` until it does not raise `WouldBlock`."""
        if self._waiters is None:
            from ._asyncio import Waiters

            self._waiters = Waiters(self._arm)
        return self._waiters.retry(attempt, timeout, is_ready)


async def in_thread(call: Callable[[], T]) -> T:
    """For a wait that has no descriptor, such as connecting."""
    import asyncio
    import threading
    from concurrent.futures import Future

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(call())
            except Exception as error:  # noqa: BLE001 (the task raises it)
                future.set_exception(error)

    future: Future[T] = Future()
    # `asyncio.run` joins the threads of its own executor, so after Ctrl-C it would wait for this one.
    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(future)
