from dataclasses import dataclass
from typing import Literal

import pytest

from snnkit import specs
from snnkit.errors import OptionError


@dataclass(frozen=True)
class Blur:
    size: tuple[int, int]
    radius: int = specs.keyed("s", 1)
    window_us: int | None = None
    gain: float = 1.0
    edge_rule: Literal["wrap", "clip"] = "clip"
    signed: bool = False
    limit: int | None = 3


@dataclass(frozen=True)
class Plain:
    pass


TABLE = {"blur": Blur, "plain": Plain}


def parse(spec, **known):
    return specs.parse(spec, TABLE, "effect", **known)


def test_each_kind_of_value_is_read_and_spelt():
    spec = "blur:size=3x4,s=2,window=1500us,gain=0.25,edge-rule=wrap,signed=true,limit=none"
    assert parse(spec) == Blur((3, 4), 2, 1500, 0.25, "wrap", True, None)
    assert specs.spell(parse(spec), TABLE) == spec
    assert specs.spell(parse("plain"), TABLE) == "plain"
    assert "window" not in specs.spell(Blur((1, 1)), TABLE)


def test_case_and_spaces_do_not_matter():
    spec = " Blur : SIZE = 3X4 , window = 1.5 ms, edge_rule=Wrap,"
    assert parse(spec) == Blur((3, 4), window_us=1500, edge_rule="wrap")


def test_known_fields_fill_in_and_yield_to_the_spec():
    assert parse("blur:s=2", size=(5, 6), radius=9, other=1) == Blur((5, 6), 2)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("blurr", "no effect 'blurr'; choose from blur, plain"),
        ("blur:r=1", "no key 'r'; choose from size, s, window"),
        ("plain:r=1", "it takes none"),
        ("blur", "needs size"),
        ("blur:s", "s needs a value"),
        ("blur:s=1,s=2", "s is given twice"),
        ("blur:s=1.5", "s: it takes a whole number"),
        ("blur:gain=nan", "gain: it takes a number"),
        ("blur:window=5", "window: a time needs a number and a unit"),
        ("blur:size=3", "size: it takes 2 numbers"),
        ("blur:edge-rule=no", "edge-rule: choose from wrap, clip"),
    ],
)
def test_an_error_names_the_key_and_the_choices(spec, message):
    with pytest.raises(OptionError, match=message):
        parse(spec)
