"""Atari games with the preprocessing of Mnih et al. 2015 (Nature 518)."""

import re
from typing import Any

import gymnasium

from tfrl.errors import UsageError, needs_extra
from tfrl.wrappers.episodes import LIFE_LOST

# The rest of the preprocessing is done by settings that any environment can have.
DEFAULTS = {"num_stack_frames": 4, "clip_rewards": True}
_FRAME_SKIP = 4
_LONGEST_GAME = 108_000 // _FRAME_SKIP  # half an hour of play


def is_atari(name: str) -> bool:
    """Whether the id is that of a game, as in ALE/Pong-v5 or PongNoFrameskip-v4."""
    return bool(re.fullmatch(r"(ale_py:)?(ALE/\w+|\w+NoFrameskip)-v\d", name))


def make_atari(name: str, max_episode_steps: int | None, **kwargs: Any) -> gymnasium.Env:
    """A game in 84 x 84 grey pixels, whose episodes are whole games with their true scores."""
    with needs_extra("atari", name):
        import ale_py
        import cv2  # noqa: F401

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)  # or each instance prints a banner
    if kwargs.get("obs_type") == "ram":
        raise UsageError(
            "Atari ids get the settings for pixels. For RAM, register an id of your own."
        )
    defaults: dict[str, Any] = {"obs_type": "grayscale", "frameskip": 1}
    env = gymnasium.make(name, **defaults | kwargs)
    env = _Game(gymnasium.wrappers.AtariPreprocessing(env, frame_skip=_FRAME_SKIP))
    return gymnasium.wrappers.TimeLimit(env, max_episode_steps or _LONGEST_GAME)


class _Game(gymnasium.Wrapper):
    """Reports lost lives, and presses FIRE where a game waits for it to begin a life."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        has_fire = env.get_wrapper_attr("get_action_meanings")()[1] == "FIRE"
        self._opening = (1, 2) if has_fire else ()
        self._lives = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        # The emulator has a generator and memory of its own, which only a seeded reset sets. With
        # one for each game, `np_random` decides everything, and resume is exact.
        seed = int(self.np_random.integers(2**31)) if seed is None else seed
        observation, info = self.env.reset(seed=seed, options=options)
        for action in self._opening:
            observation, *_, info = self.env.step(action)
        self._lives = info["lives"]
        return observation, info

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        lost, total = info["lives"] < self._lives, float(reward)
        for opening in self._opening if lost else ():
            if not (terminated or truncated):
                observation, reward, terminated, truncated, info = self.env.step(opening)
                total += float(reward)
        self._lives = info["lives"]
        return observation, total, terminated, truncated, {LIFE_LOST: True} if lost else {}
