"""Rank 0 makes the call named by the argument on memory that its owner has made inaccessible."""

import ctypes
import mmap
import sys

from mpi4py import MPI
from support import RANK, WORLD, page_aligned

PROT_NONE = 0

memory = page_aligned(mmap.PAGESIZE)
window = MPI.Win.Create(memory, comm=WORLD)
start = ctypes.c_void_p(MPI.Get_address(memory))
assert ctypes.CDLL(None).mprotect(start, len(memory), PROT_NONE) == 0
WORLD.Barrier()
if RANK == 0:
    local = bytearray(8)
    window.Lock(1)
    {"put": window.Put, "get": window.Get}[sys.argv[1]](local, 1)
    window.Unlock(1)
    print("the failed call returned", flush=True)
window.Free()
