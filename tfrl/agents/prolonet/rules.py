"""Decision trees for people: as nested `if` and `else` over named features, and as a picture.

The text has Python's syntax and is read by its parser. Nothing in it is ever run.
"""

import ast
import dataclasses
import html
import itertools
import keyword
import math
import re
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np

from tfrl.errors import UsageError, did_you_mean
from tfrl.types import MOST_NODES

_BOTH_THRESHOLD = 1.2  # between one true feature and two
_NAME_LISTS = ("features", "actions")
_WIDTH, _COLUMN, _LINE, _GAP = 150, 160, 16, 40  # in the picture's pixels
_MOST_LINES = 7
_LEAF_COLOURS = ("#cfe3fa", "#fbd9c4", "#d3efcf", "#f3d3ea", "#f6eeb9", "#dcd6f5")


@dataclasses.dataclass(frozen=True, eq=False)
class Node:
    """Goes on to `yes` where `weights . x > threshold`, and otherwise to `no`."""

    weights: np.ndarray
    threshold: float
    yes: "Branch"
    no: "Branch"


# A leaf is an action's index, or a score for each action.
Branch: TypeAlias = Node | int | np.ndarray


@dataclasses.dataclass(frozen=True)
class Rules:
    """A tree with its names. Text that has only the names has no `root`."""

    features: Sequence[str]
    actions: Sequence[str]
    root: Branch | None = None
    sharpness: float = 1.0

    def text(self) -> str:
        """The rules as text, which `read_rules` reads."""
        names = [f"{key} = {', '.join(getattr(self, key))}" for key in _NAME_LISTS]
        lines = [] if self.root is None else self._lines(self.root)
        return "\n".join([*names, f"sharpness = {self.sharpness:.4g}", "", *lines, ""])

    def terms(self, node: Node) -> list[str]:
        """A node's condition in pieces, the largest weight first."""
        order = [i for i in np.argsort(-abs(node.weights), kind="stable") if node.weights[i]]
        terms = [f"{node.weights[i]:+.4g}*{self.features[i]}" for i in order] or ["+0"]
        first, *others = terms
        spaced = (f"{term[0]} {term[1:]}" for term in others)
        return [first.removeprefix("+"), *spaced, f"> {node.threshold + 0:.4g}"]

    def _lines(self, branch: Branch, word: str = "if") -> Iterator[str]:
        if isinstance(branch, Node):
            yield f"{word} {' '.join(self.terms(branch))}:"
            yield from (f"    {line}" for line in self._lines(branch.yes))
            if isinstance(branch.no, Node):
                yield from self._lines(branch.no, "elif")
            else:
                yield "else:"
                yield from (f"    {line}" for line in self._lines(branch.no))
        elif isinstance(branch, int):
            yield self.actions[branch]
        else:
            scores = (f"{name}={x:.4g}" for name, x in zip(self.actions, branch, strict=True))
            yield f"scores({', '.join(scores)})  # {self.actions[int(branch.argmax())]}"


def read_rules(text: str, num_features: int, num_actions: int) -> Rules:
    """Reads the text, or refuses it with the line and the cause. Letter case does not matter."""
    reader = _Reader(text, {"features": num_features, "actions": num_actions})
    try:
        return reader.rules(ast.parse(text.lower()).body)
    except SyntaxError as error:
        cause = f"{error.msg}. A rule is `if x > 1:`, with its branch indented below"
        words = re.findall(r"\w+", error.text or "")
        if words and words[0] in _NAME_LISTS and (taken := [*filter(keyword.iskeyword, words)]):
            cause = f"`{taken[0]}` is a reserved word. Write `{taken[0]}_`"
        raise reader.error(error, cause) from None
    except (RecursionError, MemoryError, OverflowError, ValueError) as error:
        raise UsageError(f"The rules are too long, too deep or not text: {error}.") from None


class _Reader:
    def __init__(self, text: str, sizes: dict[str, int]) -> None:
        self._lines = text.splitlines()
        self._sizes = sizes
        self._nodes = 0
        self._names = {
            "features": [f"x{index}" for index in range(sizes["features"])],
            "actions": [f"action{index}" for index in range(sizes["actions"])],
        }

    def error(self, where: ast.expr | ast.stmt | SyntaxError, cause: str) -> UsageError:
        number = min(where.lineno or 1, len(self._lines))
        line = self._lines[number - 1].strip()[:200]
        return UsageError(f"Line {number} of the rules, `{line}`: {cause}.")

    def rules(self, statements: list[ast.stmt]) -> Rules:
        sharpness = 1.0
        while statements and isinstance(header := statements[0], ast.Assign):
            statements = statements[1:]
            key = ast.unparse(header.targets[0])
            if key in _NAME_LISTS:
                self._names[key] = self._name_list(key, header.value)
            elif key == "sharpness":
                if (sharpness := self._number(header.value)) <= 0:
                    raise self.error(header, "sharpness must be above 0")
            else:
                raise self.error(header, "only features, actions and sharpness can be set")
        root = self._branch(statements) if statements else None
        return Rules(self._names["features"], self._names["actions"], root, sharpness)

    def _name_list(self, key: str, value: ast.expr) -> list[str]:
        items = value.elts if isinstance(value, ast.Tuple | ast.List) else [value]
        names = [item.id for item in items if isinstance(item, ast.Name)]
        if len(set(names)) < len(items):
            raise self.error(value, f"{key} must be different names, with commas between them")
        if len(names) != self._sizes[key]:
            raise self.error(value, f"the task has {self._sizes[key]} {key}, not {len(names)}")
        return names

    def _branch(self, statements: list[ast.stmt]) -> Branch:
        match statements:
            case [ast.If(orelse=[]) as rule, *_]:
                raise self.error(rule, "this needs an `else:`")
            case [ast.If() as rule]:
                return self._node(rule.test, rule.body, rule.orelse)
            case [ast.Expr(ast.Name() as name)]:
                return self._index("actions", name.id, name)
            case [ast.Expr(ast.Call(ast.Name("scores"), [], given) as call)]:
                scores = np.zeros(self._sizes["actions"])
                for each in given:
                    scores[self._index("actions", str(each.arg), call)] = self._number(each.value)
                return scores
            case [_, second, *_]:
                self._branch(statements[:1])
                raise self.error(second, "this can never be reached; use `elif` or `else`")
        raise self.error(statements[0], "expected `if`, an action's name or scores(...)")

    def _node(self, test: ast.expr, yes: list[ast.stmt], no: list[ast.stmt]) -> Node:
        self._nodes += 1
        if self._nodes > MOST_NODES:
            raise self.error(test, f"the rules have more than {MOST_NODES} conditions")
        match test:
            case ast.Compare(left, [ast.Gt() | ast.GtE()], [right]):
                form = self._linear(left) - self._linear(right)
            case ast.Compare(left, [ast.Lt() | ast.LtE()], [right]):
                form = self._linear(right) - self._linear(left)
            case ast.BoolOp(ast.And(), [ast.Name() as first, ast.Name() as second]):
                form = self._linear(first) + self._linear(second)
                form[-1] = -_BOTH_THRESHOLD
            case _:
                raise self.error(
                    test,
                    "a condition is one comparison with < or >, or `a and b` for two features "
                    "that are 0 or 1. Nest rules to combine comparisons",
                )
        return Node(form[:-1], -form[-1], self._branch(yes), self._branch(no))

    def _linear(self, term: ast.expr) -> np.ndarray:
        """A weight for each feature, and a constant."""
        form = np.zeros(self._sizes["features"] + 1)
        match term:
            case ast.Name(name):
                form[self._index("features", name, term)] = 1
                return form
            case ast.Constant(int() | float() as number) if math.isfinite(number):
                form[-1] = number
                return form
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                return self._linear(operand) * (-1 if isinstance(sign, ast.USub) else 1)
            case ast.BinOp(left, ast.Add() | ast.Sub() as sign, right):
                direction = -1 if isinstance(sign, ast.Sub) else 1
                return self._linear(left) + direction * self._linear(right)
            case ast.BinOp(left, ast.Mult(), right):
                factor, other = sorted(map(self._linear, (left, right)), key=lambda f: f[:-1].any())
                if not factor[:-1].any():
                    return factor[-1] * other
        raise self.error(term, f"`{ast.unparse(term)}` is not a sum of numbers times features")

    def _number(self, term: ast.expr) -> float:
        if (form := self._linear(term))[:-1].any():
            raise self.error(term, f"`{ast.unparse(term)}` is not a number")
        return float(form[-1])

    def _index(self, key: str, name: str, where: ast.expr) -> int:
        if name not in (known := self._names[key]):
            hint = did_you_mean(name, known)
            raise self.error(
                where, f"{name} is unknown.{hint} The {key} are {', '.join(known[:30])}"
            )
        return known.index(name)


def draw_tree(rules: Rules, root: Branch) -> str:
    """Draws a tree as SVG, with `yes` to the left and each leaf in its best action's colour."""
    shapes: list[str] = []
    columns, bottoms = itertools.count(), []

    def draw(branch: Branch, top: int) -> float:
        """Returns the middle of the branch's box."""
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
