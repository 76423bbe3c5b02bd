"""Rank 0 sends long messages to receives that rank 1 has posted already.

With the argument `busy`, rank 0 makes no MPI call from its last send until all have arrived.
"""

import sys

from mpi4py import MPI
from support import RANK, WORLD, pattern, release_waiting_rank, wait_outside_mpi

LENGTH = 20_000
is_sender_busy = sys.argv[1] == "busy"
# A busy sender's headers must fit the ring. Otherwise, exceed the limit on operations under way.
count = 20 if is_sender_busy else 2000

if RANK == 0:
    WORLD.Barrier()
    requests = [WORLD.Isend(pattern(index, LENGTH), 1) for index in range(count)]
    if is_sender_busy:
        wait_outside_mpi()
    MPI.Request.Waitall(requests)
else:
    buffers = [bytearray(LENGTH) for _ in range(count)]
    requests = [WORLD.Irecv(buffer, 0) for buffer in buffers]
    WORLD.Barrier()
    MPI.Request.Waitall(requests)
    if is_sender_busy:
        release_waiting_rank()
    assert buffers == [pattern(index, LENGTH) for index in range(count)]
