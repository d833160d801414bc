"""The design space: the ranges that a recipe's `[search]` table gives its keys, or usual ones."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import product
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from snnkit import encoding, specs
from snnkit.errors import OptionError, SnnkitError
from snnkit.events import Size, format_time, parse_time_us
from snnkit.filters import chain
from snnkit.recipes.layers import Conv, Dense
from snnkit.recipes.reading import as_tree, built, read_recipe
from snnkit.recipes.recipe import Recipe

MOST_TRIALS = 10_000
_ENDS = ("low", "high")
_FIXED = {
    "description": "it changes no model",
    "training.validation": "every trial is scored on the same samples",
    "training": "give ranges for its keys",
    "search": "it is no part of a model",
}


@dataclass(frozen=True)
class Choices:
    """A list of values. Optuna draws a place in it, as a value may itself be a list."""

    values: tuple[Any, ...]

    def distribution(self) -> BaseDistribution:
        values = list(self.values)
        if all(map(_is_number, values)) and sorted(values) in (values, values[::-1]):
            return IntDistribution(0, len(values) - 1)  # so that children lie near their parents
        return CategoricalDistribution(range(len(values)))

    def value(self, gene: Any) -> Any:
        return self.values[gene]

    def gene(self, value: Any) -> Any:
        """The place of `value`, or else of the nearest number."""
        if value in self.values:
            return self.values.index(value)
        if not all(map(_is_number, (value, *self.values))):
            return 0
        return min(range(len(self.values)), key=lambda place: abs(self.values[place] - value))

    def examples(self) -> Sequence[Any]:
        return self.values

    def __str__(self) -> str:
        return json.dumps(self.values, ensure_ascii=False)


@dataclass(frozen=True)
class Interval:
    """Numbers from `low` to `high`. They are `whole` if the key takes no others."""

    low: float
    high: float
    step: float | None = None
    log: bool = False
    whole: bool = False

    def __post_init__(self) -> None:
        if self.low >= self.high:
            raise OptionError(f"low must be below high, got {self.low:g} and {self.high:g}")
        if self.log and (self.low <= 0 or self.step is not None):
            raise OptionError("log needs low to be above 0, and takes no step")
        if self.step is not None and not 0 < self.step <= (self.high - self.low) * (1 + 1e-9):
            raise OptionError(f"step must be above 0 and at most high - low, got {self.step:g}")

    @property
    def last(self) -> int | None:
        """How many steps lead to the highest value, if the values are evenly spaced."""
        if self.log or not (self.step or self.whole):
            return None
        return math.floor((self.high - self.low) / (self.step or 1) + 1e-9)

    def distribution(self) -> BaseDistribution:
        if self.last is not None:
            return IntDistribution(0, self.last)
        if self.whole:
            return IntDistribution(int(self.low), int(self.high), log=True)
        # With `log=True`, Optuna's crossover can hang: exp(log(low)) may lie below `low`.
        return FloatDistribution(self.gene(self.low), self.gene(self.high))

    def value(self, gene: Any) -> Any:
        number = gene if self.last is None else self.low + gene * (self.step or 1)
        if self.whole:
            return round(number)
        number = math.exp(number) if self.log else number
        # More digits would only make a recipe hard to read, and two like trials differ.
        digits = 3 + max(0, int(math.log10(max(-self.low, self.high) / (self.high - self.low))))
        return min(max(float(f"{number:.{12 if self.step else digits}g}"), self.low), self.high)

    def gene(self, value: Any) -> Any:
        number = min(max(value if _is_number(value) else self.low, self.low), self.high)
        if self.last is not None:
            return min(round((number - self.low) / (self.step or 1)), self.last)
        if self.whole:
            return round(number)
        return math.log(number) if self.log else float(number)

    def examples(self) -> Sequence[Any]:
        return [self.value(self.gene(end)) for end in (self.low, self.high)]

    def spelt(self, spell: Callable[[float], str]) -> str:
        manner = f" by {spell(self.step)}" if self.step else ", log" if self.log else ""
        return f"{spell(self.low)} to {spell(self.high)}{manner}"

    def __str__(self) -> str:
        return self.spelt("{:.12g}".format)


@dataclass(frozen=True)
class Times:
    """An interval of microseconds, whose values are spelt with a unit, as a SPEC takes them."""

    span_us: Interval

    @property
    def last(self) -> int | None:
        return self.span_us.last

    def distribution(self) -> BaseDistribution:
        return self.span_us.distribution()

    def value(self, gene: Any) -> str:
        return format_time(self.span_us.value(gene))

    def gene(self, value: Any) -> Any:
        with suppress(OptionError):
            value = parse_time_us(str(value))
        return self.span_us.gene(value)

    def examples(self) -> Sequence[Any]:
        return [format_time(end) for end in self.span_us.examples()]

    def __str__(self) -> str:
        return self.span_us.spelt(lambda time_us: format_time(int(time_us)))


Range = Choices | Interval | Times


@dataclass(frozen=True)
class Space:
    """The recipes that `ranges` make of `recipe`. A point is given by genes, which Optuna draws."""

    recipe: Recipe
    ranges: dict[str, Range]
    sensor: Size | None = None
    """The data's, without which an encoder's SPEC cannot be read."""

    def distributions(self) -> dict[str, BaseDistribution]:
        return {key: span.distribution() for key, span in self.ranges.items()}

    def settings(self, genes: Mapping[str, Any]) -> dict[str, Any]:
        return {key: span.value(genes[key]) for key, span in self.ranges.items()}

    def genes(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The nearest point: the recipe's own values may lie outside the ranges."""
        return {key: span.gene(settings[key]) for key, span in self.ranges.items()}

    def own(self) -> dict[str, Any]:
        """The recipe's own values. None stands for one that it leaves unsaid."""
        return {key: _own_value(self.recipe, key) for key in self.ranges}

    def at(self, settings: Mapping[str, Any], recipe: Recipe | None = None) -> Recipe:
        """Our recipe, or a variant of it, with these settings."""
        return read_recipe(recipe or self.recipe, {} if settings == self.own() else settings)

    def identity(self, settings: Mapping[str, Any]) -> str:
        """The same for settings that give one recipe, however they spell its SPECs."""
        with suppress(SnnkitError):
            recipe = self.at(settings)
            encoder = recipe.encoder and encoding.spell(encoding.parse(recipe.encoder, self.sensor))
            filters = list(map(str, chain(recipe.filters)))
            spelt = {"layers": recipe.architecture(), "encoder": encoder, "filters": filters}
            return repr(asdict(recipe) | spelt)
        return repr(settings)

    def grid(self) -> list[dict[str, Any]]:
        """Every combination, with the last key changing fastest."""
        counts = []
        for key, span in self.ranges.items():
            last = len(span.values) - 1 if isinstance(span, Choices) else span.last
            if last is None:
                raise OptionError(f"a grid needs a list of choices, or a step, for {key}")
            counts.append(last + 1)
        if (size := math.prod(counts)) > MOST_TRIALS:
            raise OptionError(f"the grid has {size:,} points; the most is {MOST_TRIALS:,}")
        points = product(*map(range, counts))
        return [self.settings(dict(zip(self.ranges, genes, strict=True))) for genes in points]


def read_space(recipe: Recipe, table: Mapping[str, Any], sensor: Size | None) -> Space:
    """Check the table `[search.ranges]`, by making a recipe of each choice and each bound."""
    space = Space(recipe, {}, sensor)
    # A key inside a layer is set after that layer, and a layer after the list.
    for key, given in sorted(dict(dotted(table)).items(), key=lambda item: _depth(item[0], table)):
        try:
            space.ranges[key] = _range(space, key, given)
        except OptionError as error:
            cause = str(error).removeprefix("the recipe: ")
            raise OptionError(f"the range of {key}: {cause}") from None
    return space


def dotted(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A table's values by their whole keys. TOML nests a dotted key that has no quotes."""
    for key, value in table.items():
        if isinstance(value, Mapping) and not any(_is_bound(value.get(end)) for end in _ENDS):
            yield from dotted(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def usual_ranges(recipe: Recipe) -> dict[str, Any]:
    """Ranges around a recipe's own values, for the keys that decide its accuracy and its cost."""
    ranges: dict[str, Any] = {}
    layers, neuron = recipe.architecture(), recipe.neuron
    # Widths must stay multiples of the groups of their own layer and of the next.
    multiple = math.lcm(*(layer.groups for layer in layers if isinstance(layer, Conv)))
    for index, layer in enumerate(layers[:-1]):
        key = "channels" if isinstance(layer, Conv) else "units"
        if isinstance(layer, Conv | Dense) and (width := getattr(layer, key)):
            ranges[f"layers.{index}.{key}"] = _around(width, multiple)
    kinds = {getattr(layer, "neuron", None) or neuron.kind for layer in layers}
    if "lif" in kinds and not recipe.convert:
        low = max(neuron.threshold / 2, 1 / neuron.scale)
        high = min(neuron.threshold * 2, 2**14 / neuron.scale)
        ranges["neuron.threshold"] = {"low": low, "high": high, "log": True}
        decay = neuron.voltage_decay or 0.02
        ranges["neuron.voltage_decay"] = {"low": decay / 4, "high": min(decay * 4, 1), "log": True}
    # A loss that counts spikes is written for one number of steps.
    for key in () if "spike-count" in recipe.training.loss else ("input.steps", "encoder.steps"):
        if isinstance(steps := _own_value(recipe, key), int) and steps > 1:
            ranges[key] = [count for count in _around(steps, 1) if count <= steps]
    if len(layers) > 1 and not recipe.convert:
        penalty = recipe.training.activity_penalty
        others = [penalty * factor for factor in (3, 10)] if penalty else [0.03, 0.1, 0.3]
        ranges["training.activity_penalty"] = [0.0, penalty, *(round(p, 9) for p in others)]
    return ranges


def _around(size: int, multiple: int) -> list[int]:
    shares = (0.25, 0.375, 0.5, 0.75, 1, 1.5)
    return sorted({max(1, round(size * share / multiple)) * multiple for share in shares})


def _depth(key: str, table: Mapping[str, Any]) -> int:
    """How many of the other keys hold this one."""
    return sum(key.startswith(f"{other}.") for other, _ in dotted(table))


def _range(space: Space, key: str, given: Any) -> Range:
    if reason := _FIXED.get("search" if key.startswith("search.") else key):
        raise OptionError(f"it cannot be searched: {reason}")
    span: Range
    if isinstance(given, list | tuple) and given:
        span = Choices(tuple(v for place, v in enumerate(given) if v not in given[:place]))
    elif isinstance(given, dict):
        if unknown := given.keys() - {*_ENDS, "step", "log"}:
            raise OptionError(f"it has no key {min(unknown)}; there are low, high, step, log")
        if times := {n: parse_time_us(v) for n, v in given.items() if isinstance(v, str)}:
            if times.keys() != given.keys() - {"log"}:
                raise OptionError("low, high and step must all be numbers, or all be times")
            span = Times(built(Interval, given | times | {"whole": True}, ""))
        else:
            whole = all(type(given.get(name, 1)) is int for name in (*_ENDS, "step"))
            whole = whole and _takes_whole(space, key, given)
            span = built(Interval, given | {"whole": whole}, "")
    else:
        raise OptionError(f"it must be a list of choices or {{low = A, high = B}}, got {given!r}")
    for value in span.examples():
        _check_value(space, key, value)
    return span


def _takes_whole(space: Space, key: str, given: Mapping[str, Any]) -> bool:
    """A threshold from 1 to 2 is any number between them, but a count of channels is not."""
    try:
        _check_value(space, key, given.get("low", 0) + 0.5)
    except OptionError:
        return True
    return False


def _check_value(space: Space, key: str, value: Any) -> None:
    changed = read_recipe(space.recipe, {key: value})
    if changed.encoder and changed.encoder != space.recipe.encoder:
        encoding.parse(changed.encoder, space.sensor)


def _own_value(recipe: Recipe, key: str) -> Any:
    node: Any = as_tree(recipe)
    parts = key.split(".")
    for part in parts:
        if isinstance(node, str):
            if parts[0] == "layers":
                layer = recipe.architecture()[int(parts[1])]
                field = specs.keys(layer).get(part.casefold())
                return field and getattr(layer, field.name)
            return _spec_value(node, part)
        if isinstance(node, list):
            node = node[int(part)] if part.isdecimal() and int(part) < len(node) else None
        else:
            node = node.get(part) if isinstance(node, dict) else None
    return node


def _spec_value(spec: str, key: str) -> Any:
    for setting in spec.partition(":")[2].split(","):
        name, _, text = (part.strip() for part in setting.partition("="))
        if name.casefold().replace("_", "-") == key.casefold().replace("_", "-"):
            for kind in (int, float):
                with suppress(ValueError):
                    return kind(text)
            return text
    return None


def _is_bound(value: Any) -> bool:
    """`input.low` is also a key of a recipe, but its range is a list or a table."""
    return isinstance(value, int | float | str)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)
