"""Pictures for a report: plots by matplotlib, and frames and animations by Pillow."""

from __future__ import annotations

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.colors import TABLEAU_COLORS
from matplotlib.figure import Figure
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from snnkit.report.page import Picture

Pixels = NDArray[np.uint8]

_OFF, _ON = (0.15, 0.4, 0.85), (0.9, 0.35, 0.05)
POLARITY_KEY = "ON events are orange and OFF events blue."
_MASK = 0, 255, 90
_PLOT_WIDTH, _DPI = 520, 100


def event_pixels(counts: NDArray[Any]) -> Pixels:
    """Colour counts `[..., polarity, y, x]` as ink on white, all on one scale."""
    seen = counts[counts > 0]
    full = max(1.0, float(np.percentile(seen, 90))) if seen.size else 1.0
    ink = np.sqrt(np.minimum(np.moveaxis(counts, -3, -1)[..., None] / np.float32(full), 1))
    light = 1 - ink * (1 - np.array([_OFF, _ON], np.float32))
    return np.asarray(252 * light.prod(axis=-2), np.uint8)


def image_pixels(values: NDArray[Any]) -> Pixels:
    """Stretch `[channel, y, x]` or `[y, x]` to grey, or to colour if there are three channels."""
    planes = np.asarray(values, np.float32).reshape(-1, *values.shape[-2:])
    if planes.shape[2] in (1, 3) and len(planes) > 3:  # channels last
        planes = np.moveaxis(planes, 2, 0)
    planes = planes if len(planes) == 3 else planes.mean(axis=0, keepdims=True).repeat(3, axis=0)
    scaled = (planes - planes.min()) / (np.ptp(planes) or 1)
    return np.asarray(255 * np.moveaxis(scaled, 0, -1), np.uint8)


def tinted(pixels: Pixels, mask: NDArray[np.bool_]) -> Pixels:
    """Lay `mask` over the picture, in a green through which it still shows."""
    return np.where(mask[..., None], pixels // 2 + np.array(_MASK, np.uint8) // 2, pixels)


def still(pixels: Pixels, width: int, caption: str = "") -> Picture:
    file, image = io.BytesIO(), _fitted(pixels, width)
    image.save(file, "PNG")
    return Picture(file.getvalue(), "image/png", _shown_width(image, width), caption)


def animation(frames: Pixels, width: int, caption: str = "", frame_ms: int = 80) -> Picture:
    first, *rest = (_fitted(pixels, width) for pixels in frames)
    file = io.BytesIO()
    first.save(file, "GIF", save_all=True, append_images=rest, duration=frame_ms, loop=0)
    return Picture(file.getvalue(), "image/gif", _shown_width(first, width), caption)


def curves(
    x: ArrayLike, lines: Mapping[str, ArrayLike], labels: tuple[str, str], caption: str = ""
) -> Picture:
    figure, axes = labelled_axes(*labels)
    axes.set_prop_cycle(color=[_ON, _OFF, *list(TABLEAU_COLORS)[2:]])
    for name, y in lines.items():
        axes.plot(x, y, label=name, marker="o" if np.size(x) < 3 else "")
    if len(lines) > 1:
        figure.legend(frameon=False, loc="outside right upper")
    return rendered(figure, caption)


def histogram(values: ArrayLike, labels: tuple[str, str], caption: str = "") -> Picture:
    figure, axes = labelled_axes(*labels)
    axes.hist(values, bins=40, color=_OFF)
    return rendered(figure, caption)


def heat_map(values: NDArray[Any], label: str, caption: str = "") -> Picture:
    """Draw one value a pixel. The scale stops short of the top, which hot pixels would set."""
    figure, axes = labelled_axes("x", "y")
    top = np.percentile(values[values > 0], 99.5) if values.any() else 1
    drawn = axes.imshow(values, cmap="magma", vmin=0, vmax=top)
    figure.colorbar(drawn, label=label, extend="max" if values.max() > top else "neither")
    return rendered(figure, caption)


def labelled_axes(x_label: str, y_label: str) -> tuple[Figure, Any]:
    figure = Figure((_PLOT_WIDTH / _DPI, 3.4), layout="constrained")
    axes = figure.add_subplot(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def rendered(figure: Figure, caption: str, width: int = _PLOT_WIDTH) -> Picture:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=2 * _DPI, metadata={"Software": None})
    return Picture(file.getvalue(), "image/png", width, caption)


def _fitted(pixels: Pixels, width: int) -> Image.Image:
    """Enlarge by a whole factor, which keeps pixels square and sharp, or else shrink."""
    image = Image.fromarray(pixels)
    if (factor := -(-width // max(image.size))) > 1:
        return image.resize((image.width * factor, image.height * factor), Image.Resampling.NEAREST)
    image.thumbnail((2 * width, 2 * width))
    return image


def _shown_width(image: Image.Image, width: int) -> int:
    return max(1, width * image.width // max(image.size))
