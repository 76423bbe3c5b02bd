"""Tells PyTorch of the backend "fastbox". It runs during `import torch`, so it loads nothing more."""

from typing import Any


def _create(*arguments: Any) -> object:
    from .torch._process_group import ProcessGroup

    return ProcessGroup(*arguments)


def register() -> None:
    import torch.distributed

    if torch.distributed.is_available() and "fastbox" not in torch.distributed.Backend.backend_list:
        torch.distributed.Backend.register_backend("fastbox", _create, devices=["cpu"])
