"""Atari games with the preprocessing of Mnih et al. 2015 (Nature 518)."""

import re
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper

from tfrl.envs.batch import LIFE_LOST
from tfrl.errors import UsageError, needs_extra

# The rest of the preprocessing is done by settings that any environment can have.
DEFAULTS = {"num_stack_frames": 4, "clip_rewards": True}
SCREEN = (84, 84)  # after preprocessing
_STICKINESS = "repeat_action_probability"
_FRAME_SKIP = 4
_MOST_FRAMES = 108_000  # half an hour of play
_OPENING = (1, 2)  # the actions that begin a life, in a game that waits for FIRE


def is_atari(name: str) -> bool:
    """Tells whether the id is that of a game, as in ALE/Pong-v5 or PongNoFrameskip-v4."""
    return bool(re.fullmatch(r"(ale_py:)?(ALE/\w+|\w+NoFrameskip)-v\d", name))


def make_atari(
    name: str, max_episode_steps: int | None, preprocess: bool = True, **kwargs: Any
) -> gymnasium.Env:
    """Makes a game in 84 x 84 grey pixels, whose episodes are whole games with their true scores.

    Without `preprocess` it is the game as Gymnasium gives it, in which Minari's sets were recorded.
    """
    _import_emulator(name)
    if not preprocess:
        return gymnasium.make(name, max_episode_steps=max_episode_steps or _MOST_FRAMES, **kwargs)
    if kwargs.get("obs_type") == "ram" or kwargs.get("frameskip", 1) != 1:
        raise UsageError(
            "Atari ids get the usual preprocessing, which needs pixels and skips frames itself. "
            'For RAM or another frameskip, add "preprocess": false to env_kwargs.'
        )
    # The emulator's own sticky actions have a generator that only loading the ROM can seed.
    given: dict[str, Any] = {**kwargs, "obs_type": "ram", "frameskip": 1, _STICKINESS: 0.0}
    env: gymnasium.Env = _QuickResets(gymnasium.make(name, **given))
    # The preprocessing reads the screens that it needs itself, so the game need give only its RAM.
    screen = env.get_wrapper_attr("ale").getScreenDims()
    env.observation_space = gymnasium.spaces.Box(0, 255, screen, np.uint8)
    if stickiness := (gymnasium.spec(name.rpartition(":")[2]).kwargs | kwargs)[_STICKINESS]:
        env = gymnasium.wrappers.StickyAction(env, stickiness)
    env = _Game(gymnasium.wrappers.AtariPreprocessing(env, frame_skip=_FRAME_SKIP))
    return gymnasium.wrappers.TimeLimit(env, max_episode_steps or _MOST_FRAMES // _FRAME_SKIP)


def make_atari_vector(name: str, max_episode_steps: int | None, **kwargs: Any) -> VectorEnv:
    """Makes ale-py's own vector environment, which leaves stacking and clipping to tfrl."""
    _import_emulator(name)
    frames = max_episode_steps * _FRAME_SKIP if max_episode_steps else _MOST_FRAMES
    settings: dict[str, Any] = {"frameskip": _FRAME_SKIP, "max_num_frames_per_episode": frames}
    settings |= {"stack_num": 1, "reward_clipping": False, **kwargs}
    return _Games(gymnasium.make_vec(name, vectorization_mode="vector_entry_point", **settings))


def _import_emulator(name: str) -> None:
    with needs_extra("atari", name):
        import ale_py
        import cv2  # noqa: F401

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)  # or each instance prints a banner


class _QuickResets(gymnasium.Wrapper):
    """Puts back the state of the newly loaded game, where a seeded reset would load it again."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        game: Any = env.unwrapped
        self._game, self._loaded = game, game.ale.cloneState(include_rng=True)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._game.seed_game(seed)
        self._game.ale.restoreState(self._loaded)
        return self.env.reset(options=options)


class _Game(gymnasium.Wrapper):
    """Reports lost lives, and presses FIRE where a game waits for it to begin a life."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        has_fire = env.get_wrapper_attr("get_action_meanings")()[1] == "FIRE"
        self._opening = _OPENING if has_fire else ()
        self._lives = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        # With a seed for each game, `np_random` decides everything, and resume is exact.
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


class _Games(VectorWrapper):
    """Does what `_Game` does, for ale-py's vector environment.

    That cannot step one game alone. So after a lost life, the actions that begin the next take the
    place of the agent's.
    """

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        games: Any = env.unwrapped
        first_move = games.ale.get_action_set()[1]
        has_fire = first_move.name == "FIRE" and not games.continuous
        self._opening = _OPENING if has_fire else ()

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        observations, info = self.env.reset(seed=seed, options=options)
        self._lives = info["lives"].copy()
        self._since_loss = np.full(self.num_envs, len(self._opening))
        return observations, {}

    def step(self, actions: np.ndarray) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        for turn, opening in enumerate(self._opening):
            actions = np.where(self._since_loss == turn, opening, actions)
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        lost, self._lives = info["lives"] < self._lives, info["lives"].copy()
        self._since_loss = np.where(lost, 0, self._since_loss + 1)
        self._since_loss[terminated | truncated] = len(self._opening)  # a reset presses FIRE itself
        final = {"final_obs": info["final_obs"]} if "final_obs" in info else {}
        return observations, rewards, terminated, truncated, {LIFE_LOST: lost, **final}
