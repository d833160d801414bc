"""Reading and spelling `name:key=value,...`, the SPEC that names a filter, encoder or attack.

A table maps names to dataclasses. Each field is a key, and its annotation says how to read the
value: `int`, `float`, `bool`, `str`, a `Literal`, a tuple (`34x34`), or one of these or `None`.
A field whose name ends in `_us` is a time: its key drops the ending, and its value takes a unit.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import MISSING, Field, dataclass, field, fields
from numbers import Integral
from types import NoneType, UnionType
from typing import Any, ClassVar, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from snnkit.errors import OptionError
from snnkit.events import format_time, parse_time_us
from snnkit.network.record import Record

Kind = TypeVar("Kind")

_TRUTHS = {"true": True, "false": False, "yes": True, "no": False, "1": True, "0": False}


@dataclass(frozen=True, eq=False)
class Named(Record):
    """Settings that a SPEC gives, and that `str` spells as one."""

    name: ClassVar[str]
    """What a SPEC calls it."""
    noun: ClassVar[str]
    """What errors call its kind."""

    def __str__(self) -> str:
        return spell(self, {self.name: type(self)})

    def _check(self, **bounds: tuple[int, int]) -> None:
        """Check that fields are whole numbers within bounds, or left at a default of `None`."""
        for key, f in keys(self).items():
            value = getattr(self, f.name)
            if f.name not in bounds or (value is None and f.default is None):
                continue
            low, high = bounds[f.name]
            spelt = format_time if f.name.endswith("_us") else str
            if not (whole := isinstance(value, Integral)) or not low <= int(value) <= high:
                got = spelt(int(value)) if whole else f"{value!r}, which is not an integer"
                rule = f"{key} must be from {spelt(low)} to {spelt(high)}"
                raise OptionError(f"{self.noun} {self.name}: {rule}, got {got}")
            self._set(**{f.name: int(value)})


def keyed(key: str, default: Any = MISSING) -> Any:
    """A dataclass field that a SPEC calls `key`."""
    return field(default=default, metadata={"key": key})


def keys(kind: Any) -> dict[str, Field[Any]]:
    """The fields of a dataclass, by their keys."""
    return {
        f.metadata.get("key", f.name.removesuffix("_us").replace("_", "-")): f
        for f in fields(kind)
        if f.init
    }


def parse(spec: str, table: Mapping[str, type[Kind]], noun: str, **known: Any) -> Kind:
    """Build what `spec` names in `table`. `noun` is what errors call it, such as "filter".

    `known` gives fields, by name, that `spec` may leave out. Those that the kind lacks are unused.
    """
    name, _, settings = spec.partition(":")
    name = name.strip().casefold()
    if name not in table:
        raise OptionError(f"there is no {noun} {name!r}; choose from {', '.join(table)}")
    kind = table[name]
    by_key, hints = keys(kind), get_type_hints(kind)
    values = {}
    for setting in filter(str.strip, settings.split(",")):
        key, _, text = (part.strip() for part in setting.partition("="))
        key = key.casefold().replace("_", "-")
        if key not in by_key:
            choices = f"choose from {', '.join(by_key)}" if by_key else "it takes none"
            raise OptionError(f"{noun} {name} has no key {key!r}; {choices}")
        target = by_key[key].name
        if target in values:
            raise OptionError(f"{noun} {name}: {key} is given twice")
        if not text:
            raise OptionError(f"{noun} {name}: {key} needs a value, as in {key}=VALUE")
        try:
            values[target] = _read(text, hints[target], target.endswith("_us"))
        except OptionError as error:
            raise OptionError(f"{noun} {name}: {key}: {error}") from None
    for key, f in by_key.items():
        if f.name in known:
            values.setdefault(f.name, known[f.name])
        elif f.name not in values and f.default is MISSING and f.default_factory is MISSING:
            raise OptionError(f"{noun} {name} needs {key}, as in {name}:{key}=VALUE")
    return kind(**values)


def spell(value: Any, table: Mapping[str, type[Any]]) -> str:
    """The SPEC that `parse` reads as `value`. It leaves out only what is `None` by default."""
    name = next(name for name, kind in table.items() if kind is type(value))
    settings = [
        f"{key}={_spelt(setting, f.name.endswith('_us'))}"
        for key, f in keys(value).items()
        if (setting := getattr(value, f.name)) is not None or f.default is not None
    ]
    return f"{name}:{','.join(settings)}" if settings else name


def _read(text: str, hint: Any, is_time: bool) -> Any:
    origin, parts = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        if NoneType in parts and text.casefold() == "none":
            return None
        return _read(text, parts[0], is_time)
    if origin is tuple:
        items = text.casefold().split("x")
        hints = parts[:1] * len(items) if parts[-1] is Ellipsis else parts
        if len(items) != len(hints):
            raise OptionError(f"it takes {len(hints)} numbers with x between, got {text!r}")
        return tuple(_read(*pair, is_time) for pair in zip(items, hints, strict=True))
    if origin is Literal or hint is bool:
        choices = _TRUTHS if hint is bool else {str(part).casefold(): part for part in parts}
        if text.casefold() not in choices:
            raise OptionError(f"choose from {', '.join(choices)}, got {text!r}")
        return choices[text.casefold()]
    if is_time:
        return parse_time_us(text)
    if hint is str:
        return text
    if hint not in (int, float):
        raise OptionError("it cannot be set from text")
    try:
        if math.isfinite(number := hint(text)):
            return number
    except (ValueError, OverflowError):
        pass
    raise OptionError(f"it takes a {'whole ' if hint is int else ''}number, got {text!r}")


def _spelt(value: Any, is_time: bool) -> str:
    if isinstance(value, tuple):
        return "x".join(_spelt(item, is_time) for item in value)
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return format_time(value) if is_time else str(value)
