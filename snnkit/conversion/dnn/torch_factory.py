"""Builds the module that `package.module:factory` or `path/to/file.py:factory` names."""

from __future__ import annotations

import ast
import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn

from snnkit.conversion.dnn.builder import first_line
from snnkit.errors import ConversionError

_SPEC = re.compile(r"(?P<place>.+?\.py|\w[\w.]*):(?P<name>[^\W\d][\w.]*)(?P<call>\(.*\))?")


def is_factory(source: str) -> bool:
    """Whether `source` names a factory. A file of that very name comes first."""
    return bool(_SPEC.fullmatch(source)) and not os.path.lexists(source)


def file_of(source: Any) -> Any:
    """The file that a factory names, so that no output replaces it. Any other source as it is."""
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
    if is_factory(name) and (spec := _SPEC.fullmatch(name)):
        place = spec["place"]
        return place if place.endswith(".py") else f"{place.replace('.', '/')}.py"
    return source


def build_module(source: str) -> nn.Module:
    """Import the named class or function and call it, with any literal arguments given."""
    spec = _SPEC.fullmatch(source)
    assert spec
    place, name = spec["place"], spec["name"]
    args, kwargs = _arguments(spec["call"] or "()")
    file = Path(place).absolute() if place.endswith(".py") else None
    with _importable(Path.cwd(), *([file.parent] if file else [])):
        with _users_code(f"cannot import {place}"):
            code = _import_file(file) if file else importlib.import_module(place)
        try:
            factory: Any = reduce(getattr, name.split("."), code)
        except AttributeError as error:
            raise ConversionError(f"{place} has no {name!r}") from error
        with _users_code(f"cannot build {source}"):
            module = factory if isinstance(factory, nn.Module) else factory(*args, **kwargs)
    if not isinstance(module, nn.Module):
        raise ConversionError(f"{source} must give a torch.nn.Module, got {type(module).__name__}")
    return module


def _arguments(text: str) -> tuple[list[Any], dict[str, Any]]:
    try:
        call = ast.parse(f"factory{text}", mode="eval").body
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Name):
            kwargs = {str(entry.arg): ast.literal_eval(entry.value) for entry in call.keywords}
            return [ast.literal_eval(entry) for entry in call.args], kwargs
    except (SyntaxError, TypeError, ValueError):
        pass
    raise ConversionError(f"a factory's arguments must be Python literals, got {text}")


def _import_file(path: Path) -> ModuleType:
    # Under its bare stem, a file such as `types.py` would replace the module of that name.
    spec = importlib.util.spec_from_file_location(f"_snnkit_factory_{path.stem}", path)
    assert spec
    assert spec.loader
    sys.modules[spec.name] = code = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(code)
    return code


@contextmanager
def _importable(*folders: Path) -> Iterator[None]:
    before = sys.path.copy()
    sys.path[:0] = map(str, reversed(folders))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path[:] = before


@contextmanager
def _users_code(failure: str) -> Iterator[None]:
    try:
        yield
    except SystemExit as error:  # A training script that parses the command line on import.
        raise ConversionError(
            f'{failure}: it exits; put its script under `if __name__ == "__main__":`'
        ) from error
    except Exception as error:
        raise ConversionError(f"{failure}: {type(error).__name__}: {first_line(error)}") from error
