"""What the MPI programs share."""

import random

from mpi4py import MPI

WORLD = MPI.COMM_WORLD
RANK, SIZE = WORLD.rank, WORLD.size
LEFT, RIGHT = (RANK - 1) % SIZE, (RANK + 1) % SIZE


def pattern(seed: int, length: int) -> bytes:
    return random.Random(seed).randbytes(length)
