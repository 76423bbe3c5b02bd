"""Messages and arrays between processes on one Linux machine, through shared memory.

`fastbox.multiprocessing` and `fastbox.futures` stand in for the standard modules, and `fastbox.torch`
for PyTorch's loader. `Link`, `topic`, `rpc` and `Group` also reach unrelated programs, in Python, Rust
or C.
"""

from . import _pickling, rpc, topic  # noqa: F401 (the native module calls the first)
from ._arrays import empty
from ._common import Credentials, Options
from ._errors import (
    Closed,
    Corrupt,
    Error,
    Forked,
    InvalidInput,
    LimitReached,
    NameInUse,
    NoReply,
    NotFound,
    PeerDied,
    PermissionDenied,
    TimedOut,
    TooLarge,
    Unavailable,
    VersionMismatch,
    WouldBlock,
)
from ._group import Group
from ._link import Link, Listener
from ._native import Message
from ._native import __version__ as __version__

__all__ = [
    "Closed",
    "Corrupt",
    "Credentials",
    "Error",
    "Forked",
    "Group",
    "InvalidInput",
    "LimitReached",
    "Link",
    "Listener",
    "Message",
    "NameInUse",
    "NoReply",
    "NotFound",
    "Options",
    "PeerDied",
    "PermissionDenied",
    "TimedOut",
    "TooLarge",
    "Unavailable",
    "VersionMismatch",
    "WouldBlock",
    "empty",
    "rpc",
    "topic",
]
