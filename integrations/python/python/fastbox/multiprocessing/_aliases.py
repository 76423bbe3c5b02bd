"""Makes the standard package's other submodules, and their names, appear in ours."""

import functools
import importlib
import importlib.util
import sys
from collections.abc import Iterable
from importlib.machinery import ModuleSpec
from types import ModuleType


class _Finder:
    """It comes last on `sys.meta_path`, and so sees only what the package lacks."""

    def __init__(self, package: str, standard: ModuleType) -> None:
        self._package, self._standard = package, standard

    def standard_name(self, name: str) -> str:
        return self._standard.__name__ + name.removeprefix(self._package)

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        is_ours = name.rpartition(".")[0] == self._package
        if is_ours and importlib.util.find_spec(self.standard_name(name)):
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        """The default will do, since it is replaced."""

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(self.standard_name(module.__name__))


def install(package: str, standard: ModuleType, own: Iterable[ModuleType]) -> None:
    sys.meta_path.append(finder := _Finder(package, standard))
    for module in own:
        original = importlib.import_module(finder.standard_name(module.__name__))
        vars(module)["__getattr__"] = functools.partial(getattr, original)
