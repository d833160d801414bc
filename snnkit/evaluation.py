"""`snnkit.evaluate`, which loads the attacks only if it is given one."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from snnkit.errors import OptionError
from snnkit.files import PathLike
from snnkit.model import Evaluation, Model, evaluation
from snnkit.parallel import Cluster, on_cluster

if TYPE_CHECKING:
    from snnkit.attacks import Attack


def evaluate(
    model: Model | PathLike,
    data: Any,
    *,
    attack: str | Attack | None = None,
    threat_model: str | None = None,
    cluster: Cluster = None,
    **options: Any,
) -> Evaluation:
    """Score a model on labelled data, by default its test split, a batch at a time.

    `attack` changes each sample in front of the filters, which it knows if `threat_model` is C
    and not if it is B, the default. `options` are `backend`, `filters`, `split`, `limit`, `seed`,
    `progress`, and those for files of events, as in `snnkit.model.evaluate`.

    The attack, and Lava's simulator, run on the Dask scheduler `cluster` if one is given.
    """
    if attack is None and threat_model is not None:
        raise OptionError("a threat model needs an attack")
    if attack is None and cluster is not None and options.get("backend") != "lava":
        raise OptionError("a cluster runs attacks and the lava back end, and neither is asked for")
    with on_cluster(cluster):
        if attack is None:
            return evaluation.evaluate(model, data, **options)
        from snnkit.attacks.evaluation import evaluate_attacked

        return evaluate_attacked(model, data, attack, threat_model or "B", **options)
