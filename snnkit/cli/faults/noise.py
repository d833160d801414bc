"""`snnkit faults noise`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from snnkit.cli import options, output, written
from snnkit.cli.faults import common, sweeps


@click.command()
@click.option(
    "--magnitude",
    "magnitudes",
    type=options.Numbers(),
    help="The noise's standard deviations, as shares of a layer's range.  [default: 0.001 to 0.5]",
)
@click.option(
    "--average", type=float, metavar="SHARE", help="The noise's mean, likewise.  [default: 0]"
)
@sweeps.shared(patterns=5)
def noise(model: Path, data: Path, report: Path | None, as_json: bool, **settings: Any) -> None:
    """Rank a model's layers by the Gaussian noise that each can bear.

    Without --limit it draws 1,000 samples. If it is interrupted, the same command resumes.
    """
    from snnkit.attacks.faults.noise import noise_faults

    written.check([report], model, data)
    with output.progress("Injecting") as progress:
        result = noise_faults(model, data, progress=progress, **common.given(settings))
    sweeps.show(f"Noise in the layers of {model.name}", result, as_json, report)
