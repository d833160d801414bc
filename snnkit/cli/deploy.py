"""`snnkit deploy`."""

from __future__ import annotations

from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from snnkit.cli import options
from snnkit.cli.output import print_json, print_message
from snnkit.report.text import printable

if TYPE_CHECKING:
    from snnkit.model import Model
    from snnkit.model.streaming import Decision, Throughput

_MOST_VALUES = 8
"""More than these are summed up in a row, and left to --json."""
_VALUE_WIDTH = 13


@click.command()
@options.model
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True, type=options.PATH)
@options.backend_of("lava", "loihi2", "engine")
@options.attack()
@options.filters()
@click.option(
    "--stride", metavar="TIME", help="From one window to the next.  [default: back to back]"
)
@click.option(
    "--fit",
    type=click.Choice(["scale", "centre", "corner"]),
    help="How to fit another sensor: stretch it, or crop and pad at the centre or top left.",
)
@click.option("--masks", type=options.PATH, metavar="FOLDER", help="Write each lane mask as a PNG.")
@click.option(
    "--overlay", type=options.PATH, metavar="OUT.gif", help="Animate the masks over the input."
)
@options.seed
@options.event_file
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
def deploy(
    model: Path,
    inputs: tuple[Path, ...],
    masks: Path | None,
    overlay: Path | None,
    attack: str | None,
    threat_model: str | None,
    seed: int,
    as_json: bool,
    **settings: Any,
) -> None:
    """Run a model, and print each decision as it is made.

    An INPUT is a recording of any length, an image, a folder of either, or - for a stream of
    events on stdin: text, DAT, EVT2 or EVT3.
    """
    import snnkit
    from snnkit.errors import OptionError
    from snnkit.files import check_writable
    from snnkit.model.streaming import Throughput, decisions
    from snnkit.report import masks as writing

    loaded, tally = snnkit.load(model), Throughput()
    stop: BaseException | None = None
    if masks and overlay and overlay.resolve().is_relative_to(masks.resolve()):
        raise OptionError(f"the overlay cannot lie in {masks}, which holds the masks alone")
    if attack is not None:
        from snnkit.attacks.streams import StreamAttack

        settings["attack"] = StreamAttack(
            loaded, attack, filters=settings["filters"], threat_model=threat_model or "B", seed=seed
        )
    elif threat_model:
        raise OptionError("a threat model needs an attack")
    with ExitStack() as stack:
        writers = [stack.enter_context(writing.mask_files(loaded, masks))] if masks else []
        if overlay:
            check_writable(overlay, model, *inputs)
            writers.append(stack.enter_context(writing.overlay(loaded, overlay)))
        made = stack.enter_context(closing(decisions(loaded, inputs, throughput=tally, **settings)))
        try:
            for index, decision in enumerate(made):
                for write in writers:
                    write(decision)
                if as_json:
                    print_json(_fields(loaded, decision))
                else:
                    _print_row(loaded, decision, titled=not index)
        except (KeyboardInterrupt, BrokenPipeError) as error:
            if not tally.windows:
                raise
            stop = error  # this, or SIGTERM, is how a live stream ends, so its outputs are kept
    print_message("Throughput", _summary(tally, settings["backend"]))
    if stop:
        raise stop


def _kind(model: Model) -> str:
    return "class" if model.classes else "values" if model.readout.metric == "rmse" else "mask"


def _values(values: Any) -> str:
    if values.size > _MOST_VALUES:
        return f"{values.size:,} from {values.min():.6g} to {values.max():.6g}"
    return "".join(f"{value:<{_VALUE_WIDTH}.6g}" for value in values.flat)


def _fields(model: Model, decision: Decision) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "input": decision.input,
        "start_us": decision.start_us,
        "t_us": decision.t_us,
    }
    if _kind(model) == "values":
        fields["values"] = decision.value.tolist()
    elif not model.classes:
        fields["mask"] = decision.value.astype(int).tolist()
    else:
        fields["label"] = label = int(decision.value)
        fields["class_name"] = model.class_name(label)
    return fields | ({"whole": True} if decision.whole else {})


def _print_row(model: Model, decision: Decision, titled: bool) -> None:
    """Columns have fixed widths, as later rows are not known yet."""
    width = max([16, *map(len, model.class_names)])
    if _kind(model) == "values":
        width = _VALUE_WIDTH * (decision.value.size if decision.value.size <= _MOST_VALUES else 4)
    if titled:
        click.echo(f"{'time (s)':>12}  {_kind(model):{width}}  input")
    if model.classes:
        found = _fields(model, decision)["class_name"]
    elif _kind(model) == "values":
        found = _values(decision.value)
    else:
        found = f"{(decision.value > 0).sum()} of {decision.value.size} cells"
    name = decision.input + (" (whole)" if decision.whole else "")
    click.echo(printable(f"{decision.t_us / 1e6:12.4f}  {found:{width}}  {name}"))


def _summary(tally: Throughput, backend: str) -> str:
    seconds = tally.seconds or 1e-9
    text = f"{tally.windows:,} decided in {seconds:.2f} s on {backend}"
    text += f", {tally.windows / seconds:,.1f} decisions/s"
    if tally.input_us:
        text += f", {tally.events / seconds:,.0f} events/s, {tally.real_time_factor:.3g}x real time"
    return text
