"""`harden`: from a model to one with the filter that defends it best."""

from __future__ import annotations

import warnings
from dataclasses import replace
from numbers import Integral
from typing import Any

from snnkit.attacks.choice import Attacks, fitting, listed, parsed
from snnkit.attacks.defence.candidates import candidates
from snnkit.attacks.defence.search import Progress, Search, ranked
from snnkit.attacks.defence.splits import Splits, split_data
from snnkit.attacks.harness import Harness
from snnkit.attacks.victim import Victim
from snnkit.errors import DataError, OptionError, SnnkitWarning
from snnkit.files import PathLike
from snnkit.filters import CausalFilter, Filter, Filters
from snnkit.filters.chains import merged, spelt
from snnkit.model import Model
from snnkit.model.model import as_model
from snnkit.model.provenance import superseded
from snnkit.parallel import Cluster, on_cluster

DVS_ATTACKS = ("sparse", "frame", "corner", "dash", "mf-dash")
ATTACKED_SAMPLES = 200
_RECORDED_TRIALS = 10
_MENDABLE = 0.025
"""How much more of the clean score a filter may cost if fine-tuning is to win it back."""
_HELD = 0.03
"""A model that loses more than this under attack is not yet defended."""


def harden(
    model: Model | PathLike,
    data: Any,
    *,
    attacks: Attacks = (),
    filters: Filters = (),
    threat_model: str = "B",
    causal: bool = True,
    tolerance: float = 2,
    finetune: int = 0,
    split: str | None = None,
    limit: int | None = ATTACKED_SAMPLES,
    seed: int = 0,
    cluster: Cluster = None,
    progress: Progress | None = None,
    **file_options: Any,
) -> Model:
    """Give the model behind the filter that holds up best under the worst of `attacks`.

    Those are by default the five DVS-Attacks. `filters` lists the settings to choose from, in
    place of our own grid, which is of `causal` filters unless that is false. The one chosen costs
    at most `tolerance` points on clean input. With `finetune`, the network is trained for that many
    epochs behind a filter and under attack, and is kept if it then does better.

    `limit` validation samples are attacked. `split` is the one that is to be scored afterwards;
    see `split_data`, whose result may be given as `data`. `provenance["hardening"]` has the facts.
    """
    model = as_model(model)
    named = parsed(attacks)
    if not 0 <= tolerance <= 100:
        raise OptionError(f"tolerance must be from 0 to 100 points, got {tolerance}")
    if isinstance(finetune, bool) or not isinstance(finetune, Integral) or finetune < 0:
        raise OptionError(f"finetune must be a number of epochs, got {finetune!r}")
    victim = Harness(Victim(model), threat_model).victim
    chains = _chains(model, filters, causal)
    if not isinstance(data, Splits):
        data = split_data(model, data, split=split, seed=seed, **file_options)
    if finetune and not data.train:
        raise DataError(f"fine-tuning needs a training split of {data.scored.name} to learn from")
    attacked = data.validation.limit(limit, seed)
    rivals = fitting(named or parsed(DVS_ATTACKS), victim, attacked, bool(named))
    search = Search(model, data.validation, rivals, threat_model, limit, seed, progress)
    with on_cluster(cluster):
        floor = search.clean_scores([model.filters])[0] - tolerance / 100
        tried = search.run(chains, floor - _MENDABLE * bool(finetune))
        trials = ranked([trial for trial in tried if trial.affords(floor)])
        best, hardened, tuning = trials[0], replace(model, filters=trials[0].filters), None
        if finetune:
            from snnkit.attacks.defence.finetuning import finetuned

            assert data.train
            start = ranked(tried)[0]
            tuned = finetuned(search, start, data.train, int(finetune))
            result = replace(search, model=tuned).trial(start.filters)
            kept = result.affords(floor) and result.worst > best.worst
            tuning = {"epochs": int(finetune), "kept": kept, "result": result.to_dict()}
            if kept:
                best, hardened = result, tuned
    before = next(trial for trial in trials if trial.filters == model.filters)
    if best.worst < before.clean - _HELD:
        advice = "fine-tuning" if data.train and not finetune else "a higher tolerance"
        message = (
            f"the best defence that costs at most {tolerance:g} points on clean input keeps "
            f"{best.worst:.1%} under the worst attack, of {before.clean:.1%}; try {advice}"
        )
        warnings.warn(message, SnnkitWarning, stacklevel=2)
    facts = {
        "filters": spelt(hardened.filters),
        "causal": all(isinstance(step, CausalFilter) for step in hardened.filters),
        "threat_model": threat_model,
        "metric": model.readout.metric,
        "chosen_on": data.source,
        "validation_samples": len(data.validation),
        "attacked_samples": len(attacked),
        "seed": int(seed),
        "tolerance": tolerance,
        "settings_tried": len(chains),
        "before": before.to_dict(),
        "after": best.to_dict(),
        "ranking": [trial.to_dict() for trial in trials[:_RECORDED_TRIALS]],
        "finetune": tuning,
    }
    provenance = superseded(model, "before_hardening") | {"hardening": facts}
    return replace(hardened, provenance=provenance)


def _chains(model: Model, filters: Filters, causal: bool) -> list[tuple[Filter, ...]]:
    """The model's own filters, and each setting in front of them."""
    settings = [(), *(listed(filters) or candidates(causal))]
    return list(dict.fromkeys(merged(setting, model.filters) for setting in settings))
