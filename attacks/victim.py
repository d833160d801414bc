"""`Victim`: a model held ready on the engine, to be asked many times."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snnkit.attacks import lanes
from snnkit.attacks.images.pixels import Pixels
from snnkit.datasets import Dataset
from snnkit.datasets.dataset import each
from snnkit.encoding.images import ImageEncoder, fit_images
from snnkit.engine import Engine
from snnkit.errors import OptionError
from snnkit.events import Recording, as_recording
from snnkit.filters import Filters, apply, chain
from snnkit.model import Model, PixelClasses, Values, intake
from snnkit.parallel import thread_count

_MOST_AT_ONCE = 64
_SURVEYED = 128


def pixels_of(model: Model, data: Dataset | None) -> Pixels:
    """The range that the model's encoder and, if it holds images, `data` show."""
    shown = data is not None and isinstance(model.encoder, ImageEncoder)
    return Pixels.of(model.encoder, data.limit(_SURVEYED).samples() if data and shown else None)


class Victim:
    """The real pipeline: filters, encoder, engine and readout."""

    def __init__(self, model: Model, pixels: Pixels | None = None) -> None:
        if isinstance(model.readout, Values | PixelClasses):
            gives = "real values" if isinstance(model.readout, Values) else "a class for each pixel"
            raise OptionError(
                f"attacks need a classifier or a lane model, but this one gives {gives}"
            )
        self.model = lanes.on_events(model)
        self.engine = Engine(model.network)
        self.pixels = pixels or Pixels.of(model.encoder)
        self.shared: dict[object, Any] = {}
        """What attacks build from the network once, such as its differentiable twin."""

    def behind(self, filters: Filters) -> Victim:
        """The same network behind these filters, in place of the model's own."""
        other = copy(self)
        if (wanted := chain(filters)) != self.model.filters:
            other.model = replace(self.model, filters=wanted)
        return other

    @property
    def at_once(self) -> int:
        """How many samples are worth one call of `values`."""
        return min(max(self.model.batch_size, thread_count()), _MOST_AT_ONCE)

    def subject(self, sample: Any) -> Any:
        """A sample as attacks take it: a recording lies on the whole of the model's sensor."""
        if framer := lanes.framer_of(self.model):
            return framer.in_view(sample)
        sensor = self.model.encoder.sensor
        if isinstance(self.model.encoder, ImageEncoder) and not intake.is_events(sample):
            return fit_images(np.asarray(sample)[None], self.model.encoder.shape)[0]
        if not sensor or not intake.is_events(sample):
            return sample
        seen = as_recording(sample, sensor)
        size = max(seen.size[0], sensor[0]), max(seen.size[1], sensor[1])
        return Recording(seen.events, size, seen.start_us, seen.stop_us)

    def values(self, samples: Sequence[Any] | NDArray[Any]) -> NDArray[np.float64]:
        """What `Model.outputs` gives."""
        data = Dataset(len(samples), each(self._filtered, list(samples)))
        return np.concatenate([values for values, _ in self.model.runs_on(data, self.engine.run)])

    def slopes(self, images: NDArray[Any], by_value: NDArray[Any]) -> NDArray[np.float32]:
        """The gradient by raw images of a loss whose gradient by their `values` is `by_value`."""
        from snnkit.attacks import twin

        return twin.pulled_back(self, images, by_value)

    def scores(self, values: NDArray[np.float64], truth: Any) -> NDArray[np.float64]:
        """Mark values, all of one sample, against its label: 1 or 0, or for a mask its IoU."""
        readout = self.model.readout
        labels = np.broadcast_to(truth, (len(values), *np.shape(truth)))
        return readout.score(readout.decide(values), labels)

    def _filtered(self, sample: Any) -> Any:
        return apply(self.model.filters, sample)
