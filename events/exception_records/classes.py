"""Finds the class that a record names, and decides whether the log may instantiate it.

A record may come from an untrusted bundle. So instances are allocated without their class's
constructor, and a module is imported only if this installation signed its name.
"""

import importlib
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, MemberDescriptorType
from typing import Any

from ..masking import Masker

SUBSTITUTE = "_missionlog_substitute"  # marks the classes that this module defines
_SIGNATURE_SIZE = 20  # BLAKE2 digests of different sizes are unrelated, and no other has this one
# Library classes that only hold data. Any other could be made to act through its attributes.
_DATA_CLASSES = {
    "types.SimpleNamespace",
    "requests.models.PreparedRequest",
    "requests.structures.CaseInsensitiveDict",
    "urllib3._collections.HTTPHeaderDict",
    "yaml.error.Mark",
    "grpc._channel._RPCState",
    "grpc.aio._metadata.Metadata",
}
_DATA_MARKERS = ("__dataclass_fields__", "__pydantic_fields__", "__attrs_attrs__", "_fields")


def get_class_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def sign_module(name: str, masker: Masker) -> str:
    return masker.digest(f"import {name}".encode(), _SIGNATURE_SIZE)


def is_restorable(cls: type) -> bool:
    """Whether instances are exceptions, data or the user's own, and run no code when freed."""
    if hasattr(cls, "__del__"):
        return False
    if get_class_name(cls) in _DATA_CLASSES or any(hasattr(cls, name) for name in _DATA_MARKERS):
        return True
    if any(base in cls.__mro__ for base in (BaseException, dict, list, tuple)):
        return True
    return all(_is_user_class(base) for base in cls.__mro__ if not _is_stateless_base(base))


def _is_stateless_base(cls: type) -> bool:
    return cls is object or cls.__module__ in ("abc", "typing", "collections.abc")


def _is_user_class(cls: type) -> bool:
    package = cls.__module__.partition(".")[0]
    if package in sys.stdlib_module_names or package == "missionlog":
        return False
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    return bool(file) and {"site-packages", "dist-packages"}.isdisjoint(PurePath(file).parts)


def allocate_instance(cls: type[Any], *arguments: object) -> Any:
    """Create an instance with the allocator of its built-in base, so no Python code runs."""
    base: Any = cls
    while not isinstance(base.__dict__.get("__new__"), BuiltinFunctionType):
        base = base.__base__
    return base.__new__(cls, *arguments)


def list_slots(cls: type) -> dict[str, Any]:
    """Return the descriptors of the attributes in `__slots__` or in C structures, by name."""
    slots = {
        name: descriptor
        for base in reversed(cls.__mro__)
        for name, descriptor in vars(base).items()
        if isinstance(descriptor, MemberDescriptorType) and name not in ("__dict__", "__weakref__")
    }
    if issubclass(cls, OSError):
        slots["characters_written"] = vars(OSError)["characters_written"]
    if issubclass(cls, AttributeError):
        del slots["obj"]  # any object at all, such as the application's settings
    if issubclass(cls, BaseExceptionGroup):
        del slots["message"], slots["exceptions"]  # read-only, and set by the allocator
    return slots


def find_class(module: str, qualname: str, may_import: bool, root: type = object) -> type | None:
    """`root` is a base class, below which to search for a class that no module exports."""
    if may_import and module not in sys.modules:
        with suppress(Exception, SystemExit):
            importlib.import_module(module)
    found: Any = sys.modules.get(module)
    for name in qualname.split("."):  # not by getattr: a module's __getattr__ may import another
        found = getattr(found, "__dict__", {}).get(name)
    if isinstance(found, type):
        return found
    candidates = [
        cls
        for cls in _list_subclasses(root)
        if cls.__qualname__ == qualname and cls.__module__ == module and SUBSTITUTE not in vars(cls)
    ]
    if len(candidates) <= 1:
        return candidates[0] if candidates else None
    # Each run of a function defines its local classes anew, and the caller's are the right ones.
    candidate_ids = set(map(id, candidates))
    in_scope = (value for value in _iterate_caller_variables() if id(value) in candidate_ids)
    return next(in_scope, None) or define_substitute(module, qualname, candidates[::-1])


def _list_subclasses(root: type) -> list[type]:
    found, pending = dict[int, type](), [root]
    while pending:
        for cls in type.__subclasses__(pending.pop()):
            if id(cls) not in found:
                found[id(cls)] = cls
                pending.append(cls)
    return list(found.values())


def _iterate_caller_variables() -> Iterator[Any]:
    frame = sys._getframe().f_back  # pyright: ignore[reportPrivateUsage]
    while frame:
        if frame.f_globals.get("__package__") != __package__:
            for value in list(frame.f_locals.values()):
                yield value
                cells = value.__closure__ if type(value) is FunctionType else None
                for cell in cells or ():
                    with suppress(ValueError):  # the cell is empty
                        yield cell.cell_contents
        frame = frame.f_back


def define_substitute(
    module: str, qualname: str, bases: Sequence[type], get_text: Callable[[Any], str] | None = None
) -> type:
    """Return a class with this name that `except` clauses for any of `bases` catch."""
    for count in range(len(bases), 0, -1):
        with suppress(Exception):  # a base may be final, or conflict with another
            return _define_class(module, qualname, tuple(bases[:count]), get_text)
    raise TypeError(f"No subclass of the bases of {qualname} can be defined.")


@lru_cache(maxsize=256)
def _define_class(
    module: str, qualname: str, bases: tuple[type, ...], get_text: Callable[[Any], str] | None
) -> type:
    namespace: dict[str, Any] = {"__module__": module, "__qualname__": qualname, SUBSTITUTE: True}
    if get_text:
        namespace["__str__"] = get_text
    return type(qualname.rpartition(".")[2], bases, namespace)
