"""`snnkit data download`."""

from __future__ import annotations

from pathlib import Path

import click

from snnkit.cli import options, output


@click.command()
@click.argument("name")
@click.argument("folder", type=options.PATH)
@options.as_json
def download(name: str, folder: Path, as_json: bool) -> None:
    """Fetch a data set into FOLDER, through tonic.

    NAME is dvsgesture, nmnist or another of tonic's classification sets. For ncars, det and
    dvslip, which tonic cannot fetch, this says where to get them.
    """
    from snnkit.datasets.download import download as fetch

    result = {"path": str(fetch(name, folder))}
    if as_json:
        output.print_json(result)
    else:
        output.print_table(result.items())
