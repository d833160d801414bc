"""Reading a recipe: a built-in one by name or a TOML file, with settings changed by key."""

from __future__ import annotations

import difflib
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import MISSING, asdict, fields, is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np

from snnkit.errors import OptionError
from snnkit.files import PathLike
from snnkit.recipes.catalogue import recipe_text, tomllib
from snnkit.recipes.recipe import Recipe

_TYPE_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
_BAD_TOML = ValueError, RecursionError
"""tomllib's own error is a ValueError. It lets out others for endless digits or brackets."""


def read_recipe(source: Recipe | PathLike, settings: Mapping[str, Any] | None = None) -> Recipe:
    """`settings` changes values by their keys, such as `layers.0` or `input.steps`."""
    return read_tables(source, settings)[0]


def read_tables(
    source: Recipe | PathLike, settings: Mapping[str, Any] | None = None
) -> tuple[Recipe, Any]:
    """The recipe, and apart from it its `[search]` table, unchecked: no training depends on it."""
    if isinstance(source, Recipe):
        tree, name = as_tree(source), "the recipe"
    else:
        name = f"recipe {Path(source).name}"
        text = recipe_text(source)
        try:
            tree = tomllib.loads(text)
        except _BAD_TOML as error:
            raise OptionError(f"{name} is not valid TOML: {error}{_line_of(error, text)}") from None
    try:
        for key, value in (settings or {}).items():
            _assign(tree, key, value)
        search = tree.pop("search", {})
        recipe: Recipe = built(Recipe, tree, "")
    except OptionError as error:
        raise OptionError(f"{name}: {error}") from None
    return recipe, search


def _line_of(error: Exception, text: str) -> str:
    """The line that tomllib blames, with escapes for what cannot be seen, such as a hard space."""
    found = re.search(r"at line (\d+),", str(error))
    line = text.split("\n")[int(found[1]) - 1] if found else ""
    return f": {line[:100]!r}" if line else ""


def as_tree(recipe: Recipe) -> dict[str, Any]:
    tree: dict[str, Any] = _lists(asdict(recipe))
    return tree


def flat(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The values of nested tables, by their dotted keys."""
    values: dict[str, Any] = {}
    for key, value in tree.items():
        values |= (
            flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return values


def recipe_toml(recipe: Recipe) -> str:
    """The text of a file that reads as `recipe`. It leaves out what is at its default."""
    import tomlkit

    def stated(table: Any) -> dict[str, Any]:
        values = ((f, getattr(table, f.name)) for f in fields(table))
        return {
            f.name: stated(value) if is_dataclass(value) else _lists(value)
            for f, value in values
            if value != (f.default if f.default_factory is MISSING else f.default_factory())
        }

    tree = stated(recipe)
    layers = tomlkit.array().multiline(True)
    layers.extend(tree["layers"])
    return tomlkit.dumps(tree | {"layers": layers})


def parse_settings(changes: Mapping[str, Any] | Iterable[str]) -> dict[str, Any]:
    """Values by key, from a mapping or from texts of `KEY=VALUE`."""
    changes = [changes] if isinstance(changes, str) else changes
    return dict(changes if isinstance(changes, Mapping) else map(parse_setting, changes))


def parse_setting(text: str) -> tuple[str, Any]:
    """Read `KEY=VALUE`. A value that is not TOML is text, so that it needs no quotes."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise OptionError(f"a setting is KEY=VALUE, got {text!r}")
    with suppress(*_BAD_TOML):
        return key, tomllib.loads(f"value = {value}")["value"]
    with suppress(ValueError):
        return key, float(value)  # such as .5, which TOML forbids
    return key, {"true": True, "false": False}.get(value.casefold(), value)


def _assign(tree: Any, key: str, value: Any) -> None:
    def place(node: Any, part: str) -> Any:
        if isinstance(node, dict):
            return part
        if isinstance(node, list) and part.isdecimal() and int(part) < len(node):
            return int(part)
        raise OptionError(f"there is no key {key}")

    *parents, last = key.split(".")
    for depth, part in enumerate(parents, 1):
        if isinstance(tree, dict) and tree.get(part) is None:
            tree[part] = {}
        node = tree[at := place(tree, part)]
        if isinstance(node, str) and depth == len(parents) and not last.isdecimal():
            tree[at] = _with_setting(node, last, value)
            return
        tree = node
    tree[place(tree, last)] = _lists(value)


def _with_setting(spec: str, key: str, value: Any) -> str:
    """A SPEC with one of its settings changed, or added."""
    name, _, settings = spec.partition(":")
    others = [
        setting
        for setting in filter(str.strip, settings.split(","))
        if setting.partition("=")[0].strip().casefold() != key.casefold()
    ]
    return f"{name}:{','.join([*others, f'{key}={value}'])}"


def _lists(value: Any) -> Any:
    """As TOML would give it."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, dict):
        return {key: _lists(item) for key, item in value.items()}
    return [_lists(item) for item in value] if isinstance(value, tuple | list) else value


def built(hint: Any, value: Any, key: str) -> Any:
    """`value`, from TOML, checked and built as the type `hint`. Errors call it `key`."""
    origin, parts = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return None if value is None and NoneType in parts else built(parts[0], value, key)
    if origin is dict:
        if not isinstance(value, dict):
            raise OptionError(f"{key} must be a table, got {value!r}")
        return value
    if is_dataclass(hint):
        return _table(hint, value, key)
    if origin is tuple:
        hints = parts[:1] * len(value) if isinstance(value, list) and parts[-1] is ... else parts
        if not isinstance(value, list) or len(value) != len(hints):
            length = "" if parts[-1] is ... else f" of {len(parts)}"
            raise OptionError(f"{key} must be a list{length}, got {value!r}")
        return tuple(
            built(h, v, f"{key}.{i}") for i, (h, v) in enumerate(zip(hints, value, strict=True))
        )
    if origin is Literal:
        if (word := value.casefold() if isinstance(value, str) else value) not in parts:
            raise OptionError(f"{key} must be one of {', '.join(parts)}, got {value!r}")
        return word
    if hint is float and type(value) in (int, float):
        if not abs(value) <= sys.float_info.max:
            raise OptionError(f"{key} must be a finite number, got {value}")
        return float(value)
    if type(value) is not hint:
        raise OptionError(f"{key} must be {_TYPE_NAMES[hint]}, got {value!r}")
    return value


def _table(kind: Any, table: Any, key: str) -> Any:
    if not isinstance(table, dict):
        raise OptionError(f"{key} must be a table, got {table!r}")
    hints, prefix = get_type_hints(kind), f"{key}." if key else ""
    for name in table:
        if name not in hints:
            # A key in the wrong table is found too, but this table's own come first.
            paths = _all_keys(Recipe, "") + [prefix + own for own in hints]
            known = {path.rpartition(".")[2]: path for path in paths}
            near = difflib.get_close_matches(name.casefold(), known, 1)
            advice = f"did you mean {known[near[0]]}?" if near else f"there are {', '.join(hints)}"
            raise OptionError(f"there is no key {prefix}{name}; {advice}")
    for field in fields(kind):
        if field.name not in table and field.default is field.default_factory is MISSING:
            raise OptionError(f"{prefix}{field.name} is missing")
    values = {name: built(hints[name], value, prefix + name) for name, value in table.items()}
    try:
        return kind(**values)
    except OptionError as error:
        raise OptionError(f"[{key}] {error}" if key else str(error)) from None


def _all_keys(kind: Any, prefix: str) -> list[str]:
    keys = []
    for name, hint in get_type_hints(kind).items():
        keys.append(prefix + name)
        for table in filter(is_dataclass, (hint, *get_args(hint))):
            keys += _all_keys(table, f"{prefix}{name}.")
    return keys
