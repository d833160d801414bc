"""`convert` as users call it: the conversion, and its report."""

from __future__ import annotations

from typing import Any

from snnkit import conversion
from snnkit.conversion.diagnosis import Diagnosis
from snnkit.conversion.dnn.read import name_of
from snnkit.conversion.dnn.torch_factory import file_of
from snnkit.conversion.slayer import is_slayer
from snnkit.errors import OptionError
from snnkit.files import PathLike, check_writable
from snnkit.model import Model


def convert(dnn: Any, calibration: Any, *, report: PathLike | None = None, **options: Any) -> Model:
    """Convert a DNN to a spiking model. `options` are those of `snnkit.conversion.convert`.

    With `report`, a page that sets each layer beside the DNN's is written there, even if no coding
    is within the tolerance. A named coding that is not comes with a warning that says why.
    """
    if report:
        if is_slayer(dnn):
            raise OptionError("a SLAYER module is taken as it is, so there is nothing to report")
        check_writable(report, file_of(dnn), calibration, options.get("weights"))

    def watch(diagnosis: Diagnosis) -> None:
        if report:
            from snnkit.report.diagnosis import diagnosis_page  # matplotlib is slow to load

            diagnosis_page(name_of(dnn), diagnosis, options.get("progress")).save(report)

    return conversion.convert(dnn, calibration, watch=watch, **options)
