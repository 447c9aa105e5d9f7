"""The evaluation environment for D4RL's kitchen (Gupta et al. 2019, arXiv:1910.11956)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl.errors import needs_extra

with needs_extra("robotics", "Evaluating D4RL's kitchen"):
    from gymnasium_robotics.envs.franka_kitchen import kitchen_env as tasks
    from gymnasium_robotics.envs.franka_kitchen.franka_env import FrankaRobot

_MODEL = "../assets/kitchen_franka/kitchen_assets/kitchen_env_model.xml"
_JOINTS = 9
_FIRST_ARM = [0.14839, -1.76849, 1.8439, -2.47686, 0.26025, 0.71253, 1.59515, 0.04793, 0.03714]
_FIRST_KETTLE = [-0.2694, 0.35038, 1.61945, 1.00619, 0.00406, -0.00662, -0.00027]
_SENSOR_NOISE = 0.1  # of the amplitudes in the robot's description


class Kitchen(FrankaRobot):
    """Gymnasium-Robotics' arm and kitchen, with D4RL's observation: 30 positions and their goals.

    Each of the `goals` pays 1 when it is first met, and the last one ends the episode. The
    library's own observes velocities in place of goals, and fails an assertion on MuJoCo 4.
    """

    # The observation has no velocities, so logged steps are replayed from an episode's start.
    steps_from_rest = 10

    def __init__(self, goals: Sequence[str], **kwargs: Any) -> None:
        super().__init__(_MODEL, robot_noise_ratio=_SENSOR_NOISE, **kwargs)
        self.observation_space = spaces.Box(-np.inf, np.inf, (2 * self.model.nq,), np.float64)
        self.action_space = spaces.Box(-1, 1, (_JOINTS,))
        self._goals, self._wanted = list(goals), np.zeros(self.model.nq)
        for name in goals:
            self._wanted[tasks.OBS_ELEMENT_INDICES[name]] = tasks.OBS_ELEMENT_GOALS[name]

    def reset_model(self) -> np.ndarray:
        self._left = self._goals
        self.put(np.r_[_FIRST_ARM, np.zeros(14), _FIRST_KETTLE])
        return self._get_obs()

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        observation, before = super().step(action)[0], len(self._left)
        misses = observation[: self.model.nq] - self._wanted
        self._left = [
            name
            for name in self._left
            if np.linalg.norm(misses[tasks.OBS_ELEMENT_INDICES[name]]) >= tasks.BONUS_THRESH
        ]
        is_done = not self._left
        return observation, float(before - len(self._left)), is_done, False, {"success": is_done}

    def put(self, observation: np.ndarray) -> None:
        """At rest in the positions that an observation shows."""
        self.set_state(np.float64(observation[: self.model.nq]), np.zeros(self.model.nv))
        self._last_robot_qpos = self.data.qpos[:_JOINTS].copy()

    def _get_obs(self) -> np.ndarray:
        sizes = np.r_[self.robot_pos_noise_amp[:_JOINTS], self.robot_pos_noise_amp[_JOINTS - 1 :]]
        noise = self.robot_noise_ratio * sizes * self.np_random.uniform(-1, 1, len(sizes))
        positions = self.data.qpos + noise
        self._last_robot_qpos = positions[:_JOINTS]  # from which the arm's next target is reckoned
        return np.r_[positions, self._wanted]
