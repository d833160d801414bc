"""The figures as a Markdown table, a row at a time."""

from suite import SCALES
from suite.coverage import UNTIMED

# The margin is for noise, and for inputs that outgrow the processor's cache.
TOO_FAST = 1.5 * SCALES["large"] / SCALES["small"]
COLUMNS = {
    "job": -35,
    "cold": 8,
    "small": 8,
    "large": 8,
    "growth": 7,
    "MB small": 8,
    "MB large": 8,
    "peer, large": -30,
    "times earlier": -17,
}
"""Each column's width, negative for text that is set to the left."""


def _line(cells):
    padded = (
        cell.ljust(-width) if width < 0 else cell.rjust(width)
        for cell, width in zip(cells, COLUMNS.values(), strict=False)
    )
    return f"| {' | '.join(padded)} |"


def _time(seconds):
    return f"{seconds:.2f} s" if seconds >= 0.1 else f"{1e3 * seconds:.2f} ms"


def header(compared):
    names = list(COLUMNS)[: None if compared else -1]
    return f"{_line(names)}\n{_line('-' * abs(COLUMNS[name]) for name in names)}"


def _growth(result, clock):
    if "large" not in result:
        return ""
    time, memory = (result["large"][key] / result["small"][key] for key in (clock, "mb"))
    return f"{'! ' * (max(time, memory) > TOO_FAST)}{time:.1f}"


def _peer(result, clock):
    if not (peer := result.get("peer")):
        return ""
    if clock not in peer:
        return f"{peer['name']} is not installed"
    return f"{peer['name']} {_time(peer[clock])}, {peer[clock] / result['large'][clock]:.1f}x"


def row(name, result, earlier, clock):
    if "error" in result:
        return _line([name, f"failed: {result['error']}"])
    figures = ("cold", *SCALES)
    cells = [
        name,
        *(_time(result[key][clock]) if key in result else "" for key in figures),
        _growth(result, clock),
        *(f"{result[size]['mb']:.0f}" if size in result else "" for size in SCALES),
        _peer(result, clock),
    ]
    if earlier is not None:
        shared = [key for key in figures if key in result and key in earlier]
        cells.append(" ".join(f"{result[k][clock] / earlier[k][clock]:.2f}" for k in shared))
    return _line(cells)


def legend(clock):
    untimed = "; ".join(f"{name} {why}" for name, why in UNTIMED.items())
    return f"""
Times are {"CPU" if clock == "cpu" else "wall-clock"} times. A command's are of its whole process.
A function's cold time is its imports, inputs and first small call; the other two are warm.
MB is the peak of the largest process. ! marks time or memory that grew over {TOO_FAST:.0f} times.
A mark on a job of milliseconds may be the cost of fresh pages, which only large arrays pay.
A peer's ratio is its time over snnkit's. Not timed: {untimed}."""
