"""`snnkit filter`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from snnkit.cli import options
from snnkit.cli.output import percent, print_json, print_message, print_table, progress


@click.command()
@click.argument("recording", type=options.PATH)
@options.output
@options.filters(required=True)
@options.event_file
@options.as_json
def filter(
    recording: Path, output: Path, filters: tuple[str, ...], as_json: bool, **reading: Any
) -> None:
    """Remove noise from a file of events, of any length.

    \b
    baf:s=1,t=5ms     keep events that have a recent neighbour
    stcf:k=4,t=20ms   keep events that have k recent neighbours
    mask:t=50         erase pixels with over t events (in each window=TIME)
    hot:t=10ms,n=50   silence pixels while they fire more than once in t
    refractory:t=1ms  keep a pixel's events t apart
    surge:s=2,rise=10ms,t=50ms,k=1,r=1
                      drop activity that has no past, such as a flash

    A bare name takes the values shown. The output holds events alone, so it cannot be RECORDING.
    """
    from snnkit.datasets.filtering import filter_file

    with progress("Filtering"):
        result = filter_file(recording, output, filters, **reading)
    if as_json:
        print_json(asdict(result))
    else:
        share = f" ({percent(result.removed / result.events)})" if result.events else ""
        rows = {
            "filters": " ".join(result.filters),
            "events": result.events,
            "kept": result.kept,
            "removed": f"{result.removed:,}{share}",
        }
        print_table(rows.items())
    if result.events and not result.kept:
        print_message("Warning", "the filters removed every event")
