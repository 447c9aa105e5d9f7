"""The Coordinated Multi-agent Object Transportation Problem (Palmer et al. 2018, 1707.04402)."""

from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from tfrl.envs.tasks.cmotp_maps import COORDINATE_MAPS, IMAGE_MAPS
from tfrl.envs.team import Team
from tfrl.errors import UsageError

Cell: TypeAlias = tuple[int, int]  # row, from the top, and column

_STAY, _UP, _RIGHT, _DOWN, _LEFT = (0, 0), (-1, 0), (0, 1), (1, 0), (0, -1)
_GREYS = {"#": 100, "G": 150, "2": 200, "1": 240}
_COLOURS = {
    ".": (255, 255, 255),
    "#": (90, 90, 90),
    "D": (170, 225, 170),
    "S": (245, 225, 140),
    "G": (170, 110, 40),
    "1": (30, 90, 200),
    "2": (210, 60, 50),
}
_CELL_PIXELS = 24


def _moved(cell: Cell, move: Cell) -> Cell:
    return cell[0] + move[0], cell[1] + move[1]


class CMOTP(ParallelEnv):
    """Two players walk to either side of the goods, and carry them off by choosing equal moves.

    The image maps have the paper's rules, and the coordinate maps those of the n-step variant.
    """

    metadata = {"name": "CMOTP-v0", "render_modes": ["rgb_array"], "render_fps": 5}

    def __init__(self, layout: str = "medium", render_mode: str | None = None) -> None:
        maps = COORDINATE_MAPS | IMAGE_MAPS
        if layout not in maps:
            raise UsageError(f"CMOTP has no layout {layout!r}. Choose from {', '.join(maps)}.")
        self.possible_agents, self.render_mode = ["agent_1", "agent_2"], render_mode
        self._as_image = layout in IMAGE_MAPS
        rows = maps[layout].split()
        self._shape = len(rows), len(rows[0])
        marks = {(r, c): mark for r, row in enumerate(rows) for c, mark in enumerate(row)}
        self._starts = {mark: cell for cell, mark in marks.items()}
        self._ground = {cell: "." if mark in "12G" else mark for cell, mark in marks.items()}
        self._moves = [_UP, _RIGHT, _DOWN, _LEFT]
        self._moves.insert(4 if self._as_image else 0, _STAY)
        self._generator = np.random.default_rng()
        self._action_spaces = {name: spaces.Discrete(5) for name in self.possible_agents}
        self._observation_space = (
            spaces.Box(0, 255, self._shape, np.uint8)
            if self._as_image
            else spaces.Box(0, np.array([*np.subtract(self._shape, 1), 3] * 2, np.float32))
        )

    def observation_space(self, agent: str) -> spaces.Space:
        """The image, or each player's row, column and grip: 1 free, 2 left and 3 right."""
        return self._observation_space

    def action_space(self, agent: str) -> spaces.Space:
        """Up, right, down, left and stay; on the coordinate maps, stay comes first."""
        return self._action_spaces[agent]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        if seed is not None:
            self._generator = np.random.default_rng(seed)
        self.agents = self.possible_agents.copy()
        self._players, self._goods = [self._starts["1"], self._starts["2"]], self._starts["G"]
        return self._observe(), {name: {} for name in self.agents}

    def step(self, actions: dict[str, int]) -> tuple[dict, dict, dict, dict, dict]:
        names, was_carried = self.possible_agents, self._carried()
        moves = [self._moves[actions[name]] for name in names]
        if was_carried:
            self._carry(moves)
        elif self._as_image:
            self._walk_in_turn(moves)
        else:
            self._walk_at_once(moves)
        over = self._ground[self._goods] in "DS"
        if over:
            self.agents, rewards = [], {name: self._delivery_reward() for name in names}
        else:
            lifted = self._carried() and not was_carried and not self._as_image
            rewards = dict.fromkeys(names, float(lifted))
        ends = dict.fromkeys(names, over), dict.fromkeys(names, False)
        return self._observe(), rewards, *ends, {name: {} for name in names}

    def render(self) -> np.ndarray:
        colours = np.array([_COLOURS[mark] for mark in self._marks()], np.uint8)
        return (
            colours.reshape(*self._shape, 3)
            .repeat(_CELL_PIXELS, axis=0)
            .repeat(_CELL_PIXELS, axis=1)
        )

    def _side(self, cell: Cell) -> int:
        """-1 just left of the goods, 1 just right of them, and otherwise 0."""
        offset = cell[1] - self._goods[1]
        return offset if cell[0] == self._goods[0] and abs(offset) == 1 else 0

    def _carried(self) -> bool:
        return all(map(self._side, self._players))

    def _open(self, cell: Cell) -> bool:
        return self._ground.get(cell, "#") != "#"

    def _aim(self, cell: Cell, move: Cell) -> Cell:
        aim = _moved(cell, move)
        return aim if self._open(aim) and aim != self._goods else cell

    def _carry(self, moves: list[Cell]) -> None:
        cells = [_moved(cell, moves[0]) for cell in (self._goods, *self._players)]
        if moves[0] == moves[1] and all(map(self._open, cells)):
            self._goods, *self._players = cells

    def _walk_in_turn(self, moves: list[Cell]) -> None:
        for index, (cell, move) in enumerate(zip(self._players, moves, strict=True)):
            aim = self._aim(cell, move)
            attached = self._side(cell)
            if not attached and aim not in self._players:
                self._players[index] = aim

    def _walk_at_once(self, moves: list[Cell]) -> None:
        aims = list(map(self._aim, self._players, moves))
        if aims[0] != aims[1] and aims != self._players[::-1]:
            self._players = aims

    def _delivery_reward(self) -> float:
        if self._ground[self._goods] == "S":
            return 1.0 if self._generator.random() < 0.6 else 0.4
        return 0.8 if "S" in self._starts else 1.0 if self._as_image else 10.0

    def _marks(self) -> list[str]:
        things = {self._goods: "G", self._players[0]: "1", self._players[1]: "2"}
        return list((self._ground | things).values())

    def _observe(self) -> dict[str, np.ndarray]:
        seen: np.ndarray
        if self._as_image:
            seen = np.reshape([_GREYS.get(mark, 0) for mark in self._marks()], self._shape)
        else:
            grips = {-1: 2, 1: 3} if self._carried() else {}
            seen = np.ravel([(*cell, grips.get(self._side(cell), 1)) for cell in self._players])
        return dict.fromkeys(self.possible_agents, seen.astype(self._observation_space.dtype))


class CMOTPTeam(Team):
    """CMOTP as one Gymnasium environment, which the id `tfrl/CMOTP-v0` makes."""

    metadata = CMOTP.metadata

    def __init__(self, layout: str = "medium", render_mode: str | None = None) -> None:
        super().__init__(CMOTP(layout, render_mode))
