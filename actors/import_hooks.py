"""Patches a module when it is imported, without importing it."""

import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

type Patch = Callable[[Any], None]


class _PatchingLoader:
    def __init__(self, spec: ModuleSpec, patch: Patch) -> None:
        self._spec, self._patch = spec, patch
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        self._patch(module)


class _PatchingFinder:
    def __init__(self, patches: Mapping[str, Patch]) -> None:
        self._patches = patches

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._patches:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if spec := finder.find_spec(name, path, target):
                loader: Any = _PatchingLoader(spec, self._patches[name])
                spec.loader = loader
                return spec
        return None


def patch_on_import(patches: Mapping[str, Patch]) -> None:
    """Apply each patch to the module of its name: now if it is loaded, else after its import."""
    sys.meta_path.insert(0, _PatchingFinder(patches))
    for name, patch in patches.items():
        if name in sys.modules:
            patch(__import__(name, fromlist=["__name__"]))  # waits for another thread's import
