"""Two sessions of Open MPI 5, one after the other, so that the transport stops and starts again.

It calls the C library, since Debian's mpi4py is older than sessions.
"""

import ctypes
from ctypes import byref, c_int, c_void_p

mpi = ctypes.CDLL("libmpi.so.40", ctypes.RTLD_GLOBAL)
NO_INFO, FATAL, INT, SUM = (
    byref(c_int.in_dll(mpi, f"ompi_mpi_{name}"))
    for name in ("info_null", "errors_are_fatal", "int", "op_sum")
)

for number in 1, 2:
    session, group, comm, size, total = c_void_p(), c_void_p(), c_void_p(), c_int(), c_int()
    mpi.MPI_Session_init(NO_INFO, FATAL, byref(session))
    mpi.MPI_Group_from_session_pset(session, b"mpi://WORLD", byref(group))
    mpi.MPI_Comm_create_from_group(group, b"session %d" % number, NO_INFO, FATAL, byref(comm))
    mpi.MPI_Comm_size(comm, byref(size))
    mpi.MPI_Allreduce(byref(c_int(number)), byref(total), 1, INT, SUM, comm)
    assert total.value == number * size.value
    mpi.MPI_Comm_free(byref(comm))
    mpi.MPI_Group_free(byref(group))
    mpi.MPI_Session_finalize(byref(session))
