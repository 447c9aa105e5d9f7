"""What an environment with goals says of other goals, by the methods of Gymnasium-Robotics."""

import logging
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv

from tfrl.errors import UsageError

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
_REWARD, _TERMINATED = "compute_reward", "compute_terminated"
_ROUNDING, _NOTABLE_SHARE = 1e-4, 0.02


def why_no_goals(env: Any, space: gymnasium.Space) -> str:
    """Names what an environment with these observations lacks for hindsight, if anything."""
    if not (isinstance(space, spaces.Dict) and {ACHIEVED, DESIRED} <= space.keys()):
        return f"Dict observations with the keys {ACHIEVED} and {DESIRED}"
    goals = space[ACHIEVED], space[DESIRED]
    plain = all(isinstance(each, spaces.Box | spaces.MultiBinary) for each in goals)
    if not plain or goals[0].shape != goals[1].shape:
        return f"{ACHIEVED} and {DESIRED} of one shape, each a Box or MultiBinary"
    return "" if _method(env, _REWARD) else f"a method {_REWARD}({ACHIEVED}, {DESIRED}, info)"


class Goals:
    """Rewards and terminations for rows of flat goals.

    Attributes:
        on_arrival: The reward of a step that ends on its goal, and whether that terminates.
    """

    def __init__(self, env: Any, space: gymnasium.Space, goal: np.ndarray) -> None:
        """`space` is that of one goal, and `goal` any that the environment has achieved."""
        self._reward = _Rows(_method(env, _REWARD), space)
        self._terminated = _Rows(_method(env, _TERMINATED), space)
        self._has_warned = False
        drawn = _generator_state(env)
        try:
            reward = float(self._reward.singly(goal[None], goal[None])[0])
            try:
                ends = bool(self._terminated.singly(goal[None], goal[None])[0])
            except NotImplementedError:  # as in a GoalEnv that leaves it out
                self._terminated, ends = _Rows(None, space), False
        except (LookupError, TypeError, ValueError, AttributeError, NotImplementedError) as error:
            raise UsageError(
                f"hindsight_goals calls {_REWARD} and {_TERMINATED} with two goals and an empty "
                f"info, which gave {error!r}. Put all that they need into the goals."
            ) from error
        if _generator_state(env) != drawn:
            raise UsageError(
                f"The environment's {_REWARD} or {_TERMINATED} draws from its generator, as when "
                "it picks the next goal. Hindsight calls them all the time, so they must change "
                "nothing. Of Gymnasium-Robotics' AntMaze, take v4 or later."
            )
        self.on_arrival = reward, ends

    def relabel(
        self,
        achieved: np.ndarray,
        old: np.ndarray,
        new: np.ndarray,
        reward: np.ndarray,
        terminated: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the rewards and terminations that steps would have had with the `new` goals.

        What the old goal does not explain, such as the cost of a crash and the end that it
        brings, stays as it was.
        """
        rest = reward - self._reward(achieved, old)
        unexplained = abs(rest) > _ROUNDING * abs(reward)
        if not self._has_warned and unexplained.mean() > _NOTABLE_SHARE:
            self._has_warned = True
            logging.getLogger(__name__).warning(
                f"The environment's step and its {_REWARD} give different rewards. Hindsight "
                "keeps the difference under other goals, which is right only if it does not depend "
                "on the goal. Scale rewards with --reward_scale, and not in a wrapper."
            )
        reward = self._reward(achieved, new) + rest * unexplained
        anyway = np.array(terminated)
        anyway[terminated] = self._terminated(achieved[terminated], old[terminated]) == 0
        return reward.astype(np.float32), anyway | (self._terminated(achieved, new) != 0)


class _Rows:
    """Calls an environment's method on rows of goals, all at once if it turns out to take that."""

    def __init__(self, method: Callable[..., Any] | None, space: gymnasium.Space) -> None:
        self._method, self._space = method, space
        self._takes_batches: bool | None = None

    def __call__(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        if self._takes_batches and len(achieved) > 1:
            return self._together(achieved, desired)
        results = self.singly(achieved, desired)
        # Only rows with different results can tell, and only if no axis has the other's length.
        if self._takes_batches is None and len(set(results)) > 1 and len(set(achieved.shape)) > 1:
            try:
                together = self._together(achieved, desired)
                self._takes_batches = np.allclose(together, results, rtol=1e-6, atol=0)
            except Exception:  # of any type, as nothing was promised
                self._takes_batches = False
            if self._takes_batches:  # to the bit as later calls, or a resumed run would differ
                return together
        return results

    def singly(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        if not self._method:
            return np.zeros(len(achieved))
        pairs = zip(self._shaped(achieved), self._shaped(desired), strict=True)
        results = [self._method(*pair, {}) for pair in pairs]
        return np.array(results, np.float64).reshape(len(achieved))

    def _together(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        assert self._method
        infos = np.full(len(achieved), {})
        results = self._method(self._shaped(achieved), self._shaped(desired), infos)
        return np.array(results, np.float64).reshape(len(achieved))

    def _shaped(self, goals: np.ndarray) -> np.ndarray:
        return goals.reshape(len(goals), *self._space.shape or ()).astype(self._space.dtype)


def _generator_state(env: Any) -> str:
    simulator = getattr(_method(env, _REWARD), "__self__", None)
    generator = getattr(getattr(simulator, "np_random", None), "bit_generator", None)
    return repr(generator and generator.state)


def _method(env: Any, name: str) -> Callable[..., Any] | None:
    if isinstance(env, VectorEnv):
        simulator = env.unwrapped
        if not getattr(simulator, "envs", None):
            return getattr(simulator, name, None)
        env = simulator.envs[0]  # type: ignore[attr-defined]
    return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None
