"""Processes of a second job, which join later and leave earlier."""

import sys

from mpi4py import MPI
from support import WORLD, pattern

parent = MPI.Comm.Get_parent()
is_child = parent != MPI.COMM_NULL
bridge = parent if is_child else WORLD.Spawn(sys.executable, ["-m", "mpi4py", __file__], 2)
both = bridge.Merge(is_child)
assert both.allgather(pattern(both.rank, 50_000)) == [
    pattern(rank, 50_000) for rank in range(both.size)
]
both.Free()
bridge.Disconnect()
