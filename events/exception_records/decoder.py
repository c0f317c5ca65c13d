"""Turns the encoder's JSON values back into an exception. The values may be forged."""

import hmac
import json
from contextlib import suppress
from enum import Enum, Flag
from types import SimpleNamespace
from typing import Any, cast

from ..errors import CallError
from ..masking import Masker
from .adapters import find_adapter
from .classes import (
    allocate_instance,
    define_substitute,
    find_class,
    is_restorable,
    list_slots,
    sign_module,
)

_TEXT = "_recorded_text"
_MAX_EXPANSION = 256  # elements that references and ranges may add, per byte of the record


def _get_recorded_text(error: Any) -> str:
    return getattr(error, _TEXT)


def _has_text(error: BaseException, text: str) -> bool:
    with suppress(Exception):
        return str(error) == text
    return False


def _set_fields(instance: Any, fields: dict[Any, Any]) -> None:
    """Bypasses `__setattr__` and properties, which may be read-only, and are code."""
    slots = list_slots(instance.__class__)
    for name, value in fields.items():
        with suppress(Exception):
            if name in slots:
                slots[name].__set__(instance, value)
            else:
                object.__getattribute__(instance, "__dict__")[name] = value


class Decoder:
    """Decodes one exception. A value that cannot be decoded becomes a `SimpleNamespace`."""

    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._objects: dict[int, Any] = {}
        self._sizes: dict[int, int] = {}  # by index, with references and ranges expanded
        self._expanded_size = 0
        self._budget = 0
        self._adapter_depth = 0

    def decode(self, record: Any) -> Any:
        self._budget = _MAX_EXPANSION * len(json.dumps(record, default=str))
        return self._decode_node(record)

    def _decode_node(self, node: Any) -> Any:
        start_size = self._expanded_size
        self._expanded_size += 1 + (len(node) if isinstance(node, str) else 0)
        if isinstance(node, list):
            return [self._decode_node(item) for item in cast(list[Any], node)]
        if not isinstance(node, dict):
            return node
        tagged = cast(dict[str, Any], node)
        try:
            value = self._decode_tagged(tagged)
            if tagged["$"] != "reference":
                self._sizes[tagged.get("index", -1)] = self._expanded_size - start_size
        except Exception:
            return SimpleNamespace()
        return value

    def _decode_list(self, node: Any) -> list[Any]:
        """Another iterable, such as a range, may have any length."""
        return self._decode_node(node) if isinstance(node, list) else []

    def _charge_budget(self, size: int) -> None:
        if size > self._budget:
            raise ValueError(f"The size {size} exceeds the record's budget of {self._budget}.")
        self._budget -= size
        self._expanded_size += size

    def _decode_tagged(self, node: dict[str, Any]) -> Any:
        match node["$"]:
            case "secret":
                return node.get("token") or node["secret"]
            case "int":
                return int(node["hex"], 16)
            case "bytes":
                return self._decode_bytes(node)
            case "surrogates":
                return self._decode_bytes(node).decode(errors="surrogatepass")
            case "tuple":
                return tuple(self._decode_list(node["items"]))
            case "reference":
                self._charge_budget(self._sizes.get(node["index"], 1))
                return self._objects[node["index"]]
            case "dict":
                mapping = self._register_object(node, {})
                mapping.update(self._decode_fields(node["items"]))
                return mapping
            case "enum":
                return self._decode_enum(node)
            case _ if "bases" in node:
                return self._decode_exception(node)
            case "adapted":
                return self._decode_adapted(node, self._find_class(node))
            case _:
                return self._decode_object(node)

    def _register_object(self, node: dict[str, Any], value: Any) -> Any:
        self._objects[node.get("index", -1)] = value
        return value

    def _decode_bytes(self, node: dict[str, Any]) -> bytes:
        runs = enumerate(self._decode_list(node["runs"]))
        return b"".join(bytes.fromhex(run) if index % 2 else run.encode() for index, run in runs)

    def _decode_fields(self, items: Any) -> dict[Any, Any]:
        fields: dict[Any, Any] = {}
        for key, value in self._decode_node(list(items)):
            with suppress(Exception):  # a key that became a placeholder has no hash
                fields[key] = value
        return fields

    def _find_class(self, node: dict[str, Any], root: type = object) -> Any:
        expected = sign_module(node["module"], self._masker)
        is_signed = hmac.compare_digest(expected, node.get("signature", ""))
        return find_class(node["module"], node["class"], is_signed, root)

    def _decode_enum(self, node: dict[str, Any]) -> Any:
        cls, member = self._find_class(node, Enum), node["member"]
        if cls and issubclass(cls, Flag):
            return cls(int(member))
        return cls[member] if cls and issubclass(cls, Enum) else SimpleNamespace(name=member)

    def _decode_adapted(self, node: dict[str, Any], cls: Any) -> Any:
        self._adapter_depth += 1
        try:
            state = self._decode_node(node["state"])
        finally:
            self._adapter_depth -= 1
        adapter = find_adapter(cls) if cls else None
        value = adapter.restore(cls, state) if adapter else state
        if isinstance(value, range):
            length = max((value.stop - value.start) // value.step + 1, 0)  # `len` may overflow
            if self._adapter_depth:  # the enclosing adapter may iterate over it
                self._charge_budget(length)
            else:
                self._expanded_size += length
        return self._register_object(node, value)

    def _decode_object(self, node: dict[str, Any]) -> Any:
        cls = self._find_class(node) if node["$"] == "object" else None
        builtin = self._decode_node(node.get("builtin"))
        instance: Any = SimpleNamespace() if builtin is None else builtin
        with suppress(Exception):
            # An allocator converts another type: `bytes` takes an integer for a length.
            is_compatible = builtin is None or (cls and issubclass(cls, builtin.__class__))
            if cls and is_compatible and is_restorable(cls):
                allocated = allocate_instance(cls, *([] if builtin is None else [builtin]))
                if isinstance(builtin, dict | list):
                    mutable_base: Any = dict if isinstance(builtin, dict) else list
                    mutable_base.__init__(allocated, builtin)
                instance = allocated
        _set_fields(self._register_object(node, instance), self._decode_fields(node["fields"]))
        return instance

    def _list_exception_classes(self, node: dict[str, Any]) -> list[Any]:
        """Return the class and then its bases, with None for each one that does not exist here."""
        classes: list[Any] = []
        root: type = BaseException
        for description in [*reversed(node["bases"]), node]:
            cls = self._find_class(description, root)
            classes.insert(0, cls if cls and issubclass(cls, BaseException) else None)
            root = Exception if cls is Exception else root
        return classes

    def _decode_exception(self, node: dict[str, Any]) -> BaseException:
        cls, *bases = self._list_exception_classes(node)
        text = self._decode_node(node.get("text"))
        if node["$"] == "adapted":
            with suppress(Exception):
                if isinstance(error := self._decode_adapted(node, cls), BaseException):
                    return self._link_chain(error, node)
        group = (
            (self._decode_node(node["message"]), self._decode_list(node["members"]))
            if "members" in node
            else ()
        )
        error = None
        with suppress(Exception):
            error = allocate_instance(cls, *group) if cls and is_restorable(cls) else None
        is_same_class = error is not None
        if error is None:
            error = _allocate_substitute(node, [b for b in bases if b and is_restorable(b)], group)
        self._register_object(node, error)
        fields, args = self._decode_fields(node.get("fields", ())), self._decode_list(node["args"])
        _fill_exception(error, args, fields)
        if isinstance(text, str) and is_same_class and not _has_text(error, text):
            # Its __str__ depends on state that could not be recorded.
            with suppress(Exception):
                subclass = define_substitute(
                    node["module"], node["class"], [cls], _get_recorded_text
                )
                error = self._register_object(node, allocate_instance(subclass, *group))
                _fill_exception(error, args, fields)
                is_same_class = False
        if not is_same_class:
            fallback_text = str(node.get("fallback_text", ""))
            _set_fields(error, {_TEXT: text if isinstance(text, str) else fallback_text})
        return self._link_chain(error, node)

    def _link_chain(self, error: BaseException, node: dict[str, Any]) -> BaseException:
        is_context_suppressed = error.__suppress_context__
        for name in ("cause", "context"):
            if isinstance(link := self._decode_node(node.get(name)), BaseException):
                vars(BaseException)[f"__{name}__"].__set__(error, link)
        _set_fields(error, {"__suppress_context__": is_context_suppressed})
        return error


def _fill_exception(error: BaseException, args: list[Any], fields: dict[Any, Any]) -> None:
    vars(BaseException)["args"].__set__(error, tuple(args))
    _set_fields(error, fields)


def _allocate_substitute(node: dict[str, Any], bases: list[type], group: tuple[Any, ...]) -> Any:
    """Create an exception with the recorded name, below as many of its bases as allow that."""
    for start in range(len(bases)):
        with suppress(Exception):
            cls = define_substitute(
                node["module"], node["class"], bases[start:], _get_recorded_text
            )
            return allocate_instance(cls, *group)
    return allocate_instance(
        define_substitute(node["module"], node["class"], [CallError], _get_recorded_text)
    )
