"""Two of three ranks make a window and use it, while the third makes no MPI call."""

from array import array

from mpi4py import MPI
from support import RANK, WORLD, release_waiting_rank, wait_outside_mpi


def add_to_neighbour(comm: MPI.Comm) -> None:
    assert isinstance(comm, MPI.Intracomm)
    word = array("q", [0])
    window = MPI.Win.Create(word, comm=comm)
    window.Fence()
    window.Accumulate(array("q", [1 + comm.rank]), (comm.rank + 1) % comm.size)
    window.Fence()
    assert word[0] == 1 + (comm.rank - 1) % comm.size
    window.Free()


pair = WORLD.Split(RANK // 2)
if RANK == 2:
    wait_outside_mpi()
else:
    add_to_neighbour(pair)
    if RANK == 0:
        release_waiting_rank()
# The third rank can still be reached later.
add_to_neighbour(WORLD)
