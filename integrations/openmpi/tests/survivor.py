"""With Open MPI 5's fault tolerance, rank 0 goes on after rank 1 has been killed."""

import os
import signal
import time

from mpi4py import MPI
from support import RANK, WORLD

# Longer than fastbox takes to notice a death.
LINGER_SECONDS = 0.2

WORLD.Barrier()
if RANK == 1:
    os.kill(os.getpid(), signal.SIGKILL)
try:
    WORLD.recv(source=1)
except MPI.Exception:
    until = time.monotonic() + LINGER_SECONDS
    while time.monotonic() < until:
        MPI.COMM_SELF.Iprobe()
    print("went on without rank 1", flush=True)
