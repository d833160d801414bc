"""The facts about a model, a recording or a data set as tables, for the terminal and the page."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from snnkit.report.page import Table
from snnkit.report.text import cell, duration


def tables(facts: Mapping[str, Any]) -> list[Table]:
    if facts["kind"] == "model":
        return _model_tables(facts)
    classes = Table(list(facts.get("classes", {}).items()), ("class", "samples"))
    return [table for table in (Table(_survey_rows(facts)), classes) if table.rows]


def _survey_rows(facts: Mapping[str, Any]) -> list[tuple[str, object]]:
    """The names and values of a `Survey`'s facts."""
    rows = {"layout": facts.get("title"), **{k: facts.get(k) for k in ("split", "samples")}}
    if "events" in facts:
        events, pixel, each = (
            facts["events"],
            facts["busiest_pixel"],
            facts.get("events_per_sample"),
        )
        rows |= {
            "sensor": f"{facts['width']} x {facts['height']}",
            "events": events,
            "ON events": events and f"{facts['on_events'] / events:.1%}",
            "events a sample": each
            and f"{cell(each['median'])} ({each['least']:,} to {each['most']:,})",
            "start": f"{facts['start_us']:,} us" if "start_us" in facts else None,
            "duration": duration(facts["duration_us"]),
            "mean duration": each and duration(facts["duration_us"] / facts["samples"]),
            "events a second": facts["events_per_second"],
            "active pixels": f"{facts['active_pixels'] / facts['width'] / facts['height']:.1%}",
            "busiest pixel": events and f"x {pixel['x']}, y {pixel['y']}: {pixel['events']:,}",
        }
    else:
        rows |= {
            "shape": " x ".join(map(str, facts["shape"])),
            "values": facts["range"] and " to ".join(map(cell, facts["range"])),
            "samples with NaN or infinity": facts["samples_not_finite"] or None,
            "pixels in masks": f"{facts['mask_share']:.2%}" if "mask_share" in facts else None,
        }
    return [(name, value) for name, value in rows.items() if value not in (None, "")]


def _model_tables(facts: Mapping[str, Any]) -> list[Table]:
    rows = {
        "neurons": facts["neurons"],
        "synapses": facts["synapses"],
        "weight bytes": facts["weight_bytes"],
        f"{facts['chip']} cores": _cores(facts),
        "steps": facts["steps"],
        "filters": ", ".join(facts["filters"]) or "none",
        "encoder": _part(facts["encoder"]),
        "readout": facts["readout"]["kind"],
        "classes": ", ".join(facts["class_names"]) or "unnamed",
    }
    layers = [_population_row(population) for population in facts["populations"]]
    found = (
        Table(layers, ("population", "neuron", "shape", "synapses", "from")),
        Table(list(rows.items())),
        *_chip_tables(facts),
        Table(_neurobench_rows(facts["neurobench"]), ("NeuroBench", "")),
        Table(provenance_rows(facts["provenance"]), ("provenance", "")),
    )
    return [table for table in found if table.rows]


def _cores(facts: Mapping[str, Any]) -> str:
    if facts["cores"] is None:
        return f"does not fit: {facts['mapping']['refused']}"
    chips = facts["mapping"]["chips"]
    return f"{facts['cores']:,}{f' on {chips:,} chips' * (chips > 1)} (estimated)"


def _chip_tables(facts: Mapping[str, Any]) -> list[Table]:
    placed = [
        (name, *row.values()) for name, row in facts["mapping"].get("populations", {}).items()
    ]
    header = (f"on {facts['chip']}", "cores", "neurons", "bytes", "axons in", "axons out")
    if not (cost := facts.get("cost")):
        return [Table(placed, header)]
    keys = ("neuron_updates", "spikes", "messages", "synaptic_ops", "energy_uj")
    rows = [*cost["populations"].items(), ("total", cost)]
    totals = {
        "energy": f"{cell(cost['energy_uj'])} uJ",
        "latency": duration(cost["latency_us"]),
        "period": f"{duration(cost['period_us'])}, for {cost['period']:,} step"
        + "s" * (cost["period"] != 1),
        "runs averaged": cost["runs"],
    }
    return [
        Table(placed, header),
        Table(
            [(name, *(row[key] for key in keys)) for name, row in rows],
            ("each inference", "updates", "spikes", "messages", "synaptic ops", "estimated uJ"),
        ),
        Table(list(totals.items()), ("estimated", "each inference")),
    ]


def _neurobench_rows(metrics: Mapping[str, Any]) -> list[tuple[str, object]]:
    rows = [row for row in metrics.items() if not isinstance(row[1], Mapping)]
    return rows + list(metrics.get("SynapticOperations", {}).items())


def provenance_rows(provenance: Mapping[str, Any]) -> list[tuple[str, object]]:
    """Nested entries would not fit a line, and are left to `--json`."""
    return [row for row in provenance.items() if isinstance(row[1], str | int | float)]


def _population_row(population: Mapping[str, Any]) -> tuple[object, ...]:
    return (
        population["name"],
        population["neuron"],
        " x ".join(map(str, population["shape"])),
        population["synapses"],
        ", ".join(f"{feed['source']} ({feed['connection']})" for feed in population["inputs"]),
    )


def _part(settings: Mapping[str, Any]) -> str:
    shown = (
        f"{key}={_part(value) if isinstance(value, dict) else value}"
        for key, value in settings.items()
        if key != "kind" and value is not None
    )
    return f"{settings['kind']}({', '.join(shown)})"
