"""Rank 1 is killed while rank 0 waits for it."""

import os
import signal

from support import RANK, WORLD

WORLD.Barrier()
if RANK == 1:
    os.kill(os.getpid(), signal.SIGKILL)
WORLD.recv(source=1)
