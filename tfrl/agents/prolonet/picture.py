"""A decision tree as an SVG picture."""

import html
import itertools

import numpy as np

from tfrl.agents.prolonet.rules import Branch, Node, Rules

_WIDTH, _COLUMN, _LINE, _GAP = 150, 160, 16, 40
_MOST_LINES = 7
_LEAF_COLOURS = ("#cfe3fa", "#fbd9c4", "#d3efcf", "#f3d3ea", "#f6eeb9", "#dcd6f5")


def draw_tree(rules: Rules, root: Branch) -> str:
    """Conditions above their branches, `yes` to the left. A leaf has its best action's colour."""
    shapes: list[str] = []
    columns, bottoms = itertools.count(), []

    def draw(branch: Branch, top: int) -> float:
        """Gives the middle of the branch's box."""
        lines, colour = _label(rules, branch)
        bottom = top + _LINE * len(lines) + 10
        bottoms.append(bottom)
        if isinstance(branch, Node):
            ends = [draw(child, bottom + _GAP) for child in (branch.yes, branch.no)]
            middle = sum(ends) / 2
            for end, word, side in zip(ends, ("yes", "no"), (-16, 16), strict=True):
                level = bottom + _GAP / 2
                path = f"M{middle} {bottom}V{level}H{end}V{bottom + _GAP}"
                shapes.append(f'<path d="{path}" fill="none" stroke="#666"/>')
                shapes.append(f'<text x="{middle + side}" y="{level - 4}">{word}</text>')
        else:
            middle = _COLUMN * (next(columns) + 0.5)
        box = f'x="{middle - _WIDTH / 2}" y="{top}" width="{_WIDTH}" height="{bottom - top}"'
        shapes.append(f'<rect {box} rx="6" fill="{colour}" stroke="#666"/>')
        for index, line in enumerate(lines, start=1):
            shapes.append(
                f'<text x="{middle}" y="{top + index * _LINE}">{html.escape(line)}</text>'
            )
        return middle

    draw(root, 10)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_COLUMN * next(columns)} '
        f'{max(bottoms) + 10}" font-family="sans-serif" font-size="12" text-anchor="middle">\n'
        '<rect width="100%" height="100%" fill="white"/>\n' + "\n".join(shapes) + "\n</svg>\n"
    )


def _label(rules: Rules, branch: Branch) -> tuple[list[str], str]:
    if isinstance(branch, Node):
        *terms, limit = rules.terms(branch)
        return [*_shortened(terms), limit], "#f4f4f4"
    scores = np.asarray(branch)
    order = np.argsort(-scores, kind="stable")
    lines = [f"{rules.actions[index]}: {scores[index]:.3g}" for index in order]
    return _shortened(lines), _LEAF_COLOURS[order[0] % len(_LEAF_COLOURS)]


def _shortened(lines: list[str]) -> list[str]:
    return lines if len(lines) <= _MOST_LINES else [*lines[: _MOST_LINES - 1], "..."]
