"""`snnkit.evaluate`, which loads the attacks only if it is given one."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from snnkit.errors import OptionError
from snnkit.files import PathLike
from snnkit.model import Evaluation, Model, evaluation

if TYPE_CHECKING:
    from snnkit.attacks import Attack


def evaluate(
    model: Model | PathLike,
    data: Any,
    *,
    attack: str | Attack | None = None,
    threat_model: str | None = None,
    **options: Any,
) -> Evaluation:
    """Score a model on labelled data, by default its test split, a batch at a time.

    `attack` changes each sample in front of the filters, which it knows if `threat_model` is C
    and not if it is B, the default. `options` are `backend`, `filters`, `split`, `limit`, `seed`,
    `progress`, and those for files of events, as in `snnkit.model.evaluate`.
    """
    if attack is None:
        if threat_model is not None:
            raise OptionError("a threat model needs an attack")
        return evaluation.evaluate(model, data, **options)
    from snnkit.attacks.evaluation import evaluate_attacked

    return evaluate_attacked(model, data, attack, threat_model or "B", **options)
