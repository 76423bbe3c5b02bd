"""What the MPI programs share."""

import mmap
import random
from pathlib import Path

from mpi4py import MPI

WORLD = MPI.COMM_WORLD
RANK, SIZE = WORLD.rank, WORLD.size
LEFT, RIGHT = (RANK - 1) % SIZE, (RANK + 1) % SIZE


def pattern(seed: int, length: int) -> bytes:
    return random.Random(seed).randbytes(length)


def page_aligned(length: int) -> memoryview:
    """Zeroed memory that shares no page with anything else."""
    return memoryview(mmap.mmap(-1, length))


def wait_outside_mpi() -> None:
    """Blocks, with no MPI call, until another rank calls `release_waiting_rank`."""
    Path("waiting-rank.fifo").read_bytes()


def release_waiting_rank() -> None:
    Path("waiting-rank.fifo").write_bytes(b"")
