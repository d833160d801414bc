"""Attacks by name."""

from __future__ import annotations

from snnkit import specs
from snnkit.attacks.base import Attack
from snnkit.attacks.events.adaptive import Adaptive
from snnkit.attacks.events.noise import Normal, Uniform
from snnkit.attacks.events.patterns import Corner, Dash, Frame, MaskAwareDash
from snnkit.attacks.events.query import Query
from snnkit.attacks.events.sparse import Sparse
from snnkit.attacks.images.affine import Rotate, Shift, Zoom
from snnkit.attacks.images.gradient import CarliniWagner, Fgsm, Pgd
from snnkit.attacks.images.imperceptible import Imperceptible
from snnkit.attacks.images.noise import ImageNoise, WindowNoise
from snnkit.attacks.images.weather import Hail, Rain, Snow

_KINDS: tuple[type[Attack], ...] = (
    Frame,
    Corner,
    Dash,
    MaskAwareDash,
    Sparse,
    Adaptive,
    Uniform,
    Normal,
    Query,
    ImageNoise,
    WindowNoise,
    Imperceptible,
    Fgsm,
    Pgd,
    CarliniWagner,
    Rotate,
    Shift,
    Zoom,
    Rain,
    Snow,
    Hail,
)
ATTACKS = {kind.name: kind for kind in _KINDS}


def parse(spec: str | Attack) -> Attack:
    """The attack that a SPEC such as `mf-dash:th=20` names. `str` of an attack gives its SPEC."""
    return spec if isinstance(spec, Attack) else specs.parse(spec, ATTACKS, "attack")
