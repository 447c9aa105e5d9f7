"""Platform, a task with hybrid actions, as used by Bester et al. 2019 (arXiv:1905.04388)."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

_RUN, _HOP, _LEAP = range(3)
_LARGEST_PARAMETERS = (30.0, 720.0, 430.0)
_JUMP_SPEEDS = {_HOP: 35.0, _LEAP: 25.0}
_PLATFORMS = ((0.0, 250.0), (475.0, 275.0), (985.0, 50.0))  # left edge and width
_PATROLS = ((0.0, 230.0), (475.0, 730.0))
# From each platform: its width, the next one's, the gap between them, and its left edge.
_VIEWS = ((250, 275, 225, 0), (275, 50, 235, 475), (50, 0, 0, 985))
_LENGTH, _FLOOR, _WIDTH, _HEIGHT = 1035.0, 40.0, 20.0, 30.0  # the last two are a body's
_TICK, _GRAVITY, _RUN_TICKS = 0.05, 9.8, 20


def _clip(value: float, low: float, high: float) -> float:
    return low if value < low else high if value > high else value


class Platform(gymnasium.Env):
    """Run, hop over two enemies and leap two gaps. The return is the share of the course covered.

    Positions are lower left corners. `noise` multiplies each standard deviation.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 2}

    def __init__(self, noise: float = 1.0, render_mode: str | None = None) -> None:
        boxes = [spaces.Box(0, largest, (1,)) for largest in _LARGEST_PARAMETERS]
        self.action_space = spaces.Tuple([spaces.Discrete(3), spaces.Tuple(boxes)])
        self.observation_space = spaces.Box(0, 1, (9,))
        self.render_mode = render_mode
        self._noise = noise

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.x, self.y, self.vx, self.vy = 0.0, _FLOOR, 0.0, 0.0
        self.enemies = [right for _, right in _PATROLS]
        self._enemy_speeds = [-30.0, -30.0]
        self._draws: list[float] = []
        self._path: list[tuple[float, float]] = []
        return self._observe(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        kind = int(action[0])
        parameter = _clip(np.asarray(action[1][kind]).item(), 0.0, _LARGEST_PARAMETERS[kind])
        start, self._path, grounded = self.x, [], self._grounded()
        while True:
            self._tick(kind, parameter, grounded)
            self._path.append((self.x, self.y))
            over, grounded = self._over(), self._grounded()
            if over or (len(self._path) == _RUN_TICKS if kind == _RUN else grounded):
                break
        return self._observe(), (self.x - start) / _LENGTH, over, False, {"ticks": len(self._path)}

    def render(self) -> Any:
        """The scene after the last decision, with the path that the player took in it."""
        image = np.full((160, int(_LENGTH + _WIDTH) + 1, 3), 255, np.uint8)
        shapes = [(left, 0.0, width, _FLOOR, (90, 90, 90)) for left, width in _PLATFORMS]
        shapes += [(x + _WIDTH / 2, y, 2, 2, (120, 160, 230)) for x, y in self._path]
        shapes += [(x, _FLOOR, _WIDTH, _HEIGHT, (210, 60, 50)) for x in self.enemies]
        for x, y, width, height, colour in [
            *shapes,
            (self.x, self.y, _WIDTH, _HEIGHT, (30, 90, 200)),
        ]:
            image[max(int(y), 0) : max(int(y + height), 0), int(x) : int(x + width)] = colour
        return image[::-1].copy()

    def _tick(self, kind: int, parameter: float, grounded: bool) -> None:
        if not grounded:
            self._push(0.0, -_GRAVITY * _TICK)
        elif kind == _RUN:
            self._push(parameter, 0.0)
        else:
            up = _JUMP_SPEEDS[kind]
            forward = _clip(parameter / (2 * up / _GRAVITY + 1) - self.vx, -600, 200 - up)
            self._push(forward - abs(self._normal()), up - abs(self._normal()))
        if grounded:
            self.vx = min(self.vx, 70.0)
        enemy = self._near_enemy()
        self.x = _clip(self.x + _TICK * self.vx, 0.0, _LENGTH)
        self.y += _TICK * self.vy
        self.vx *= 0.99
        self._patrol(enemy)
        if -_HEIGHT < self.y < _FLOOR:
            self._leave_platforms()

    def _push(self, forward: float, up: float) -> None:
        self.vx = _clip(self.vx + _clip(forward, -30, 30) - abs(0.025 * self._normal()), 0.0, 100.0)
        self.vy = _clip(self.vy + up, -200.0, 200.0)

    def _patrol(self, enemy: int) -> None:
        (left, right), x, speed = _PATROLS[enemy], self.enemies[enemy], self._enemy_speeds[enemy]
        speed = _clip((speed if left < x < right else -speed) + 0.025 * self._normal(), -30, 30)
        self.enemies[enemy] = _clip(x + _TICK * speed, left, right)
        self._enemy_speeds[enemy] = speed

    def _leave_platforms(self) -> None:
        """Pushes the player out of a platform, by its side if that is nearer than its top."""
        for left, width in _PLATFORMS:
            if left - _WIDTH < self.x < left + width:
                side = left - _WIDTH if self.x < left else left + width
                overhangs = not left <= self.x <= left + width - _WIDTH
                if overhangs and abs(side - self.x) < _FLOOR - self.y:
                    self.x = side
                else:
                    self.y, self.vy = _FLOOR, 0.0
                self.vx = 0.0

    def _grounded(self) -> bool:
        return self.y == _FLOOR and any(a - _WIDTH <= self.x <= a + w for a, w in _PLATFORMS)

    def _over(self) -> bool:
        if self.y < _FLOOR or self.x >= _LENGTH:
            return True
        return self.y < _FLOOR + _HEIGHT and any(abs(self.x - x) < _WIDTH for x in self.enemies)

    def _near_enemy(self) -> int:
        return int(self.x > _PLATFORMS[1][0])

    def _normal(self) -> float:
        if not self._draws:  # in blocks, as a decision takes hundreds
            self._draws = (self._noise * self.np_random.standard_normal(512)).tolist()
        return self._draws.pop()

    def _observe(self) -> np.ndarray:
        enemy, view = self._near_enemy(), _VIEWS[sum(self.x >= a for a, _ in _PLATFORMS[1:])]
        values = self.x + _WIDTH, self.vx, self.enemies[enemy], self._enemy_speeds[enemy] + 30
        scales = _LENGTH + _WIDTH, 100, _LENGTH, 60, 275, 275, 235, _LENGTH, 1
        return np.divide([*values, *view, 0], scales).astype(np.float32)
