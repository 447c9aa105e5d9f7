"""A live run's curves."""

from collections.abc import Sequence
from typing import Any

from tfrl.errors import UsageError, did_you_mean, needs_extra
from tfrl.types import SCORE, Record


def plot_records(records: Sequence[Record], tags: Sequence[str], title: str) -> Any:
    """New Matplotlib axes with those tags. By default the returns or, without any, the losses."""
    known = list(dict.fromkeys(tag for record in records for tag in record))[2:]
    if not known:
        raise UsageError("Nothing has been logged yet. Learn for at least log_interval steps.")
    for tag in tags:
        if tag not in known:
            hint = did_you_mean(tag, known)
            raise UsageError(f"Nothing is logged as {tag}.{hint} There are: {', '.join(known)}.")
    returns = [t for t in known if t in (SCORE, "train/returns") or t.startswith("baseline/")]
    label = "return" if returns and not tags else None
    with needs_extra("report", "Plotting"):
        from matplotlib import pyplot

    _, axes = pyplot.subplots(figsize=(7, 4), layout="constrained")
    for tag in tags or returns or [tag for tag in known if tag.endswith("loss")] or known:
        steps, values = zip(*((r["step"], r[tag]) for r in records if tag in r), strict=True)
        if tag.startswith("baseline/"):
            color = f"C{len(axes.lines) + 2}"
            axes.axhline(values[-1], linestyle="--", color=color, label=tag)
        else:
            axes.plot(steps, values, marker="o" if len(steps) < 30 else None, label=tag)
    axes.set(title=title, xlabel="step", ylabel=label)
    axes.grid(alpha=0.3)
    axes.legend()
    return axes
