"""PyTorch over fastbox: a `DataLoader`, and the backend "fastbox" of `torch.distributed`.

PyTorch finds the backend by itself. With `TORCH_DEVICE_BACKEND_AUTOLOAD=0`, import this module first.
"""

from .. import _torch_backend
from ._loader import DataLoader

__all__ = ["DataLoader"]

_torch_backend.register()
