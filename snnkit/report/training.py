"""The page that shows how a model was trained."""

from __future__ import annotations

from snnkit.model import Model, summarise
from snnkit.report import pictures
from snnkit.report.facts import tables
from snnkit.report.page import Page, Section


def training_page(name: str, model: Model) -> Page:
    history, metric = model.provenance["history"], model.readout.metric
    epochs = [epoch["number"] for epoch in history]
    lines = {"training loss": "loss", f"validation {metric}": "score", "learning rate": "lr"}
    curves = [
        pictures.curves(epochs, {label: [epoch[key] for epoch in history]}, ("epoch", label))
        for label, key in lines.items()
        if history[0][key] is not None
    ]
    activity = {layer: [e["activity"][layer] for e in history] for layer in history[0]["activity"]}
    if activity:
        curves.append(pictures.curves(epochs, activity, ("epoch", "spikes per neuron and step")))
    text = f"The model is that of epoch {model.provenance['best_epoch']}."
    facts = tables({"kind": "model", **summarise(model)})
    return Page(name, [Section("Training", curves, text), Section("Model", facts)])
