"""The evaluation environments for D4RL's hands (Rajeswaran et al. 2018, arXiv:1709.10087).

They are Gymnasium-Robotics', with the rewards and endings of D4RL's files. Its version 1.4 pays the
hand for keeping away from the object, where the files charge as much.
"""

import importlib
from typing import Any

import gymnasium
import mujoco
import numpy as np
from numpy.linalg import norm

from tfrl.errors import needs_extra

Step = tuple[np.ndarray, float, bool, bool, dict[str, Any]]


class Hand(gymnasium.Wrapper):
    """The task that a subclass is named after. Its observation lacks most velocities."""

    needs_states = True

    def __init__(self, **kwargs: Any) -> None:
        name = type(self).__name__
        with needs_extra("robotics", f"Evaluating D4RL's {name.lower()}"):
            tasks = importlib.import_module("gymnasium_robotics.envs.adroit_hand")
        self.hand = getattr(tasks, f"AdroitHand{name}Env")(**kwargs)
        super().__init__(self.hand)

    def put(self, observation: np.ndarray, qpos: np.ndarray, qvel: np.ndarray) -> None:
        """Into a logged state, with the goal where the observation shows it."""
        self.hand.set_state(np.float64(qpos), np.float64(qvel))
        self._place_goal(observation, observation - self.hand._get_obs())
        mujoco.mj_forward(self.hand.model, self.hand.data)

    def _place_goal(self, observation: np.ndarray, offset: np.ndarray) -> None:
        raise NotImplementedError


class Pen(Hand):
    """An episode ends when the pen falls."""

    def step(self, action: np.ndarray) -> Step:
        observation, reward, _, truncated, info = self.hand.step(action)
        return observation, reward, bool(observation[26] < 0.075), truncated, info

    def _place_goal(self, observation: np.ndarray, offset: np.ndarray) -> None:
        turn = self.hand.model.body_quat[self.hand.target_obj_body_id]
        mujoco.mju_quatZ2Vec(turn, np.float64(observation[36:39]))


class Hammer(Hand):
    """Drives a nail into a board."""

    def step(self, action: np.ndarray) -> Step:
        observation, _, terminated, truncated, info = self.hand.step(action)
        hand, (palm, hammer) = self.hand, observation[33:39].reshape(2, 3)
        sites = [hand.tool_site_id, hand.target_obj_site_id, hand.goal_site_id]
        head, nail, driven = hand.data.site_xpos[sites]
        left = norm(nail - driven)
        cost = (
            0.1 * norm(palm - hammer) + norm(head - nail) + 10 * left + norm(hand.data.qvel) / 100
        )
        bonus = 2 * (min(hammer[2], head[2]) > 0.04) + 25 * (left < 0.02) + 75 * (left < 0.01)
        return observation, float(bonus - cost), terminated, truncated, info

    def _place_goal(self, observation: np.ndarray, offset: np.ndarray) -> None:
        self.hand.model.body_pos[self.hand.target_body_id] += offset[42:45]


class Relocate(Hand):
    """Carries a ball to a target."""

    def step(self, action: np.ndarray) -> Step:
        observation, _, terminated, truncated, info = self.hand.step(action)
        reach, palm_left, left = norm(observation[30:].reshape(3, 3), axis=1)
        is_lifted = self.hand.data.xpos[self.hand.obj_body_id, 2] > 0.04
        bonus = is_lifted * (1 - (palm_left + left) / 2) + 10 * (left < 0.1) + 20 * (left < 0.05)
        return observation, float(bonus - 0.1 * reach), terminated, truncated, info

    def _place_goal(self, observation: np.ndarray, offset: np.ndarray) -> None:
        self.hand.model.body_pos[self.hand.obj_body_id] -= offset[30:33]
        self.hand.model.site_pos[self.hand.target_obj_site_id] -= offset[33:36]
