"""The pictures of a page on images under attack."""

from __future__ import annotations

import numpy as np

from snnkit.attacks.grid import SNN, TRANSFER
from snnkit.attacks.harness import Outcome
from snnkit.attacks.scores import WORST
from snnkit.attacks.verdict import Robustness
from snnkit.report import pictures, verdict
from snnkit.report.page import Picture, Section, Strip
from snnkit.report.scores import budget_curves

_WIDTH, _POINTS = 80, 200


def worst_curves(result: Robustness, norm: str, size: tuple[int, int]) -> Picture:
    """Each column's score against the budget in one norm."""
    trials = result.trials
    sizes = getattr(trials, norm)[trials.fooled & ~trials.fooled[0]]
    # As far as the attacks that are meant to be small reach: the weather would dwarf them.
    bounded = [row for row, a in enumerate(result.grid.attacks, 1) if a.uses_gradient]
    meant = getattr(trials, norm)[bounded].ravel() if bounded else sizes
    budgets = np.linspace(0, 1.1 * np.quantile(meant, 0.98) if meant.any() else 1, _POINTS)
    lines = {c: result.by_budget(WORST, c, budgets, norm) for c in result.scores.columns}
    axes = f"budget in {verdict.NORMS[norm]}", "accuracy"
    caption = "Against the worst attack that keeps within the budget."
    return budget_curves(budgets, lines, axes, size, caption, counts=False)


def examples(result: Robustness) -> Section:
    """The grid keeps no images, so one that many attacks fool is attacked again."""
    grid, fooled = result.grid, result.trials.fooled
    item = result.data[int(np.where(fooled[0].any(axis=0), -1, fooled.sum(axis=(0, 1))).argmax())]
    pixels = grid.harnesses[0].victim.pixels
    clean, *attacked = ([outcome for outcome, _ in row] for row in grid.outcomes(item))

    def still(unit: np.ndarray, caption: str) -> Picture:
        planes = unit if len(unit) == 3 else unit.mean(axis=0, keepdims=True).repeat(3, axis=0)
        shown = np.rint(255 * np.moveaxis(planes, 0, -1).clip(0, 1)).astype(np.uint8)
        return pictures.still(shown, _WIDTH, caption)

    def judged(title: str, outcome: Outcome) -> Picture:
        caption = f"{title}\n{verdict.decided(grid.model, outcome)}"
        return still(pixels.unit(outcome.attempt.sample), caption)

    first, strips = judged("clean", clean[0]), []
    labels = verdict.labels(result.scores.rows)
    for attack, outcomes in zip(grid.attacks, attacked, strict=True):
        image, size, _ = outcomes[0].attempt
        change = pixels.unit(image) - pixels.unit(clean[0].attempt.sample)
        frames = [first, still(0.5 + change / (2 * size.linf or 1), "change")]
        frames += [judged(n, o) for n, o in zip(grid.names, outcomes, strict=True) if n != TRANSFER]
        text = f"L0 {size.l0:,}, L2 {size.l2:.3g}, Linf {size.linf:.3g}"
        strips.append(Strip(labels[str(attack)], frames, text))
    text = (
        "One image, and what each attack made of it for each network. The change and its size "
        f"are those for the {SNN}; it is drawn at full contrast, with grey for none."
    )
    return Section("Clean and attacked", strips, text)
