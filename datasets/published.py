"""A class for each layout of event data, to open it for torch's loader and tonic's transforms."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

from snnkit.datasets import det, gesture, ncars, nmnist
from snnkit.datasets.layout import Request
from snnkit.datasets.loading import Reader, open_path
from snnkit.datasets.recordings import read_recordings
from snnkit.datasets.transformed import Transform, Transformed
from snnkit.errors import OptionError
from snnkit.events import Size
from snnkit.files import PathLike


class _Published(Transformed):
    _title: ClassVar[str]
    _reader: Reader

    def __init__(
        self,
        path: PathLike,
        train: bool | None = None,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        transforms: Transform | None = None,
        *,
        split: str | None = None,
    ) -> None:
        """Open the split that `train` or `split` names: by default `train`, or the only one."""
        if not isinstance(train, bool | None) or (train is not None and split is not None):
            raise OptionError("give either train=True or False, or split=NAME")
        if train is not None:
            split = "train" if train else "test"
        plain = open_path(path, self._request(split), {self._title: self._reader})
        super().__init__(plain, transform, target_transform, transforms)

    def _request(self, split: str | None) -> Request:
        return Request(split, "train")


class DVSGesture(_Published):
    """IBM's download, or tonic's copy. `repeats=False` keeps one arm roll of a trial's two."""

    _title, sensor_size, classes = "DvsGesture", (*gesture.SIZE, 2), list(gesture.CLASSES)

    def __init__(self, *args: Any, repeats: bool = True, **settings: Any) -> None:
        self._reader = partial(gesture.read_gestures, repeats=repeats)
        super().__init__(*args, **settings)


class NCARS(_Published):
    """Prophesee's cars and backgrounds."""

    _title, sensor_size, classes = "N-CARS", (*ncars.SIZE, 2), list(ncars.CLASSES)
    _reader = staticmethod(ncars.read_ncars)


class NMNIST(_Published):
    """The official folders, or SLAYER's `NMNISTsmall`."""

    _title, sensor_size, classes = "N-MNIST", (*nmnist.SIZE, 2), list(nmnist.CLASSES)
    _reader = staticmethod(nmnist.read_nmnist)


class DET(_Published):
    """Lane images and their masks. `transforms` can change the two together."""

    _title, sensor_size = "DET", (*det.SIZE, 1)
    _reader = staticmethod(det.read_det)

    def __init__(self, *args: Any, **settings: Any) -> None:
        super().__init__(*args, **settings)
        assert self.plain.labels is not None
        _, height, width = self.plain.labels.shape
        self.sensor_size, self.classes = (width, height, 1), ["background", "lane"]


class RecordingFolder(_Published):
    """A folder for each class of recordings. The options are those of `read_recording`."""

    _title = "a folder of recordings"
    _reader = staticmethod(read_recordings)

    def __init__(
        self,
        *args: Any,
        size: Size | None = None,
        time_unit: str | None = None,
        columns: str | None = None,
        **settings: Any,
    ) -> None:
        self._options = Request(None, "train", size=size, time_unit=time_unit, columns=columns)
        super().__init__(*args, **settings)

    def _request(self, split: str | None) -> Request:
        return replace(self._options, split=split)
