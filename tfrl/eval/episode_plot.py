"""Drawing one episode of a policy beside its baselines'."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from tfrl.types import RANDOM


def draw_episode(test: Mapping[str, Any], narrow: bool = False) -> Figure:
    """Draws the "episode" of an acceptance test, in a panel for each number."""
    episodes = test["episode"]
    first = next(iter(episodes.values()))
    panels = [
        (field, index, name)
        for field in ("observations", "actions")
        for index, name in enumerate(test[field][: len(first[field][0])])
    ]
    panels += [(field, 0, field[:-1]) for field in ("rewards", "costs") if field in first]
    columns = 1 if narrow or len(panels) < 4 else 2 if len(panels) < 13 else 3
    rows = -(-len(panels) // columns)
    figure = Figure(figsize=(4.4 if narrow else 10, 0.8 + 1.7 * rows), layout="constrained")
    grid = list(figure.subplots(rows, columns, squeeze=False).flat)
    for axes, (field, index, title) in zip(grid, panels, strict=False):
        for number, (name, episode) in enumerate(episodes.items()):
            values = np.reshape(episode[field], (len(episode[field]), -1))[:, index]
            style: Any = {"color": f"C{number}", "linewidth": 1.1, "zorder": 9 - number / 100}
            style |= {"color": "0.75", "linewidth": 0.7, "zorder": 2} if name == RANDOM else {}
            style |= {"linestyle": "--"} if number and name != RANDOM else {}  # both may be equal
            axes.plot(values, drawstyle="steps-post" if field == "actions" else "default", **style)
        axes.set_title(title, fontsize="medium", loc="left", parse_math=False)
        axes.margins(x=0)
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    for axes in grid[len(panels) - columns : len(panels)]:
        axes.set_xlabel("step")
    for unused in grid[len(panels) :]:
        unused.set_axis_off()
    names = [
        f"{name} ({sum(x['rewards']):,.5g})".replace("$", r"\$") for name, x in episodes.items()
    ]
    place: Any = {"loc": "outside upper center", "ncols": 1 if narrow else 3, "frameon": False}
    figure.legend(grid[0].lines, names, title="One episode, with its return", **place)
    return figure
