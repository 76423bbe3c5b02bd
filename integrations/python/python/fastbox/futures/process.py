"""The standard submodule, with fastbox's executor."""

from concurrent.futures.process import BrokenProcessPool

from ._executor import ProcessPoolExecutor

__all__ = ["BrokenProcessPool", "ProcessPoolExecutor"]
