"""The built-in recipes, and the text of any recipe."""

from __future__ import annotations

import sys
from pathlib import Path

from snnkit.errors import OptionError
from snnkit.files import PathLike

if sys.version_info >= (3, 11):
    import tomllib as tomllib
else:
    import tomli as tomllib

FOLDER = Path(__file__).with_name("builtin")
_MOST_BYTES = 1 << 20


def recipe_names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.toml"))


def descriptions() -> dict[str, str]:
    return {name: tomllib.loads(recipe_text(name))["description"] for name in recipe_names()}


def recipe_text(source: PathLike) -> str:
    """The TOML of the file at `source`, or else of the built-in recipe of that name."""
    path = Path(source)
    if not path.is_file():
        if (name := str(source).casefold()) not in recipe_names():
            raise OptionError(f"{source} is neither a file nor one of {', '.join(recipe_names())}")
        path = FOLDER / f"{name}.toml"
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise OptionError(f"{source} is over 1 MB, which no recipe is")
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise OptionError(f"{source} is not UTF-8 text") from None
    except OSError as error:
        raise OptionError(f"cannot read {source}: {error.strerror}") from error
