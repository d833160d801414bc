"""`snnkit evaluate`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import snnkit
from snnkit.cli import options, output

_MOST_PARTS = 32
"""A longer breakdown of the score is left to --json."""
_SIZES = {
    **{key: f"events {key} a sample" for key in ("added", "removed", "moved")},
    **{key: f"mean {key.capitalize()} change" for key in ("l0", "l2", "linf")},
}


@click.command()
@options.model
@click.argument("data", type=options.PATH)
@options.backend
@options.attack()
@options.filters()
@options.split("test")
@options.limit
@options.seed
@options.cluster
@options.event_file
@options.as_json
def evaluate(model: Path, data: Path, as_json: bool, **settings: Any) -> None:
    """Score a model on labelled data.

    DATA is an .npz with x and y, a folder of IDX files, a folder of images or recordings for
    each class, or an event data set. --filter goes in front of the model's own filters, and
    --attack in front of them all.
    """
    with output.progress("Evaluating") as progress:
        result = snnkit.evaluate(model, data, progress=progress, **settings)
    if as_json:
        output.print_json(result.to_dict())
        return
    shown = "{:.4g}".format if result.metric == "rmse" else output.percent
    rows = {
        "samples": result.samples,
        "backend": result.backend,
        result.metric: shown(result.score),
        **{
            name.replace("_", " "): ", ".join("-" if v is None else shown(v) for v in parts)
            for name, parts in result.breakdown.items()
            if 1 < len(parts) <= _MOST_PARTS
        },
        "spikes a sample": result.spikes_per_sample,
        "synaptic operations a sample": result.synaptic_ops_per_sample,
        "overflows": result.overflows,
    }
    if settings["attack"] is not None:
        rows |= {
            "attack": result.attack,
            "threat model": result.threat_model,
            f"clean {result.metric}": output.percent(result.clean_score),
            "success": None if result.success is None else output.percent(result.success),
            **{name: getattr(result, key, None) for key, name in _SIZES.items()},
            "queries a sample": result.queries,
        }
    output.print_table(row for row in rows.items() if row[1] is not None)
