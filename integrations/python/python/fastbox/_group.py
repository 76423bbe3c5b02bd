"""A fixed set of processes that work on one job."""

import os
from collections.abc import Sequence
from typing import Any, Literal, Self, Unpack

from . import _native
from ._common import Name, Options, Resource

Op = Literal["sum", "product", "min", "max", "and", "or", "xor"]
Counts = Sequence[int]


class Group(Resource[_native.Group]):
    """One rank's handle on a group. Every rank makes the same collectives, in the same order.

    Data is a NumPy array, a CPU tensor or any other buffer that is contiguous, and results are written
    in place. A reduction gives every rank the same bits. If the ranks disagree on the call, the type or
    the length, all raise `InvalidInput` and the group goes on. If one dies, all raise `PeerDied`.

    After a timeout or Ctrl-C in a collective other than `barrier`, close the group.
    """

    @classmethod
    def join(cls, name: Name, rank: int, size: int, **options: Unpack[Options]) -> Self:
        """Returns once all `size` ranks have joined under this name."""
        return cls(_native.Group.join(os.fspath(name), rank, size, options))

    @classmethod
    def from_env(cls, **options: Unpack[Options]) -> Self:
        """Joins the processes that `fastbox run`, `torchrun`, `mpirun` or `srun` has started here."""
        return cls(_native.Group.from_env(options))

    @property
    def rank(self) -> int:
        """This process's number, from 0."""
        return self._native.rank

    @property
    def size(self) -> int:
        """How many ranks there are."""
        return self._native.size

    def split(self, colour: int, key: int) -> Self:
        """The team of the ranks that give the same `colour`, numbered in the order of their keys."""
        return type(self)(self._native.split(colour, key))

    def world_rank(self, rank: int) -> int:
        """The rank with which a member of this team has joined."""
        return self._native.world_rank(rank)

    def barrier(self) -> None:
        """Waits until every rank has called this."""
        self._native.barrier()

    def broadcast(self, root: int, data: object) -> None:
        """Copies the root's `data` over that of all the others."""
        self._native.collective("broadcast", None, data, None, root)

    def all_reduce(self, data: object, op: Op = "sum") -> None:
        """Combines the ranks' `data`, element by element, on every rank."""
        self._native.collective("all_reduce", None, data, op)

    def reduce(self, root: int, data: object, op: Op = "sum") -> None:
        """The same, but only on the root."""
        self._native.collective("reduce", None, data, op, root)

    def scan(self, data: object, op: Op = "sum") -> None:
        """The same, but each rank gets the result of the ranks up to and including it."""
        self._native.collective("scan", None, data, op)

    def reduce_scatter(self, all: object, mine: object, op: Op = "sum") -> None:
        """Combines the ranks' `all`, and gives each its block of the result."""
        self._native.collective("reduce_scatter", all, mine, op)

    def all_gather(self, mine: object, all: object) -> None:
        """Fills every rank's `all` with each rank's `mine`, side by side."""
        self._native.collective("all_gather", mine, all)

    def gather(self, root: int, mine: object, all: object = None) -> None:
        """The same, but only the root needs an `all`."""
        self._native.collective("gather", mine, all, None, root)

    def scatter(self, root: int, all: object, mine: object) -> None:
        """Gives each rank its block of the root's `all`. The others may pass None for that."""
        self._native.collective("scatter", all, mine, None, root)

    def all_to_all(self, source: object, into: object) -> None:
        """Sends block `n` of `source` to rank `n`, and puts what that sends in block `n` of `into`."""
        self._native.collective("all_to_all", source, into)

    def reduce_scatter_varying(
        self, all: object, mine: object, counts: Counts, op: Op = "sum"
    ) -> None:
        """`reduce_scatter`, where rank `n` gets `counts[n]` elements."""
        self._native.collective("reduce_scatter", all, mine, op, 0, [counts])

    def all_gather_varying(self, mine: object, all: object, counts: Counts) -> None:
        """`all_gather`, where rank `n` gives `counts[n]` elements."""
        self._native.collective("all_gather", mine, all, None, 0, [counts])

    def gather_varying(self, root: int, mine: object, all: object, counts: Counts) -> None:
        """`gather`, where rank `n` gives `counts[n]` elements."""
        self._native.collective("gather", mine, all, None, root, [counts])

    def scatter_varying(self, root: int, all: object, mine: object, counts: Counts) -> None:
        """`scatter`, where rank `n` gets `counts[n]` elements."""
        self._native.collective("scatter", all, mine, None, root, [counts])

    def all_to_all_varying(
        self, source: object, into: object, source_counts: Counts, into_counts: Counts
    ) -> None:
        """`all_to_all`, with the elements that this rank sends to each and gets from each."""
        self._native.collective("all_to_all", source, into, None, 0, [source_counts, into_counts])

    def send(
        self, rank: int, payload: object, timeout: float | None = None, *, tag: int = 0
    ) -> None:
        """Sends one rank a message, as on a `Link`. Messages never mix with collectives."""
        self._native.send(rank, payload, tag, timeout)

    def recv(self, timeout: float | None = None) -> tuple[int, Any]:
        """Waits for a message from any rank, and returns the rank and the message."""
        return self._native.recv(None, timeout)

    def recv_from(self, rank: int, timeout: float | None = None) -> Any:
        """Waits for a message from one rank."""
        return self._native.recv(rank, timeout)[1]
