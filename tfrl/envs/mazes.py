"""D4RL's mazes (Fu et al. 2020, arXiv:2004.07219), with the observations that its files have.

Gymnasium-Robotics' mazes lie elsewhere in the plane, and its ant is five times as strong.
"""

from typing import Any
from xml.etree import ElementTree

import mujoco
import numpy as np
from gymnasium import spaces
from gymnasium.envs.mujoco.mujoco_env import MujocoEnv

_MAZES = {
    "open": "####### #.....# #.....# #.....# #######",
    "umaze": "##### #...# ###.# #...# #####",
    "medium": "######## #..##..# #..#...# ##...### #..#...# #.#..#.# #...#..# ########",
    "large": "############ #....#.....# #.##.#.#.#.# #......#...# #.####.###.# #..#.#.....# "
    "##.#.#.#.### #..#...#...# ############",
}
_REACH = 0.5  # of the goal
_BALL = """<mujoco>
  <option timestep="0.01" gravity="0 0 0" iterations="20"/>
  <default><geom friction=".5 .1 .1" margin="0.002" condim="1"/></default>
  <worldbody>
    <light pos="4 4 9"/>
    <body pos="1.2 1.2 0">
      <geom size="0.1" rgba="0.2 0.6 0.3 1"/>
      <joint name="x" type="slide" axis="1 0 0" damping="1"/>
      <joint name="y" type="slide" axis="0 1 0" damping="1"/>
    </body>
  </worldbody>
  <actuator>
    <motor joint="x" gear="100" ctrlrange="-1 1" ctrllimited="true"/>
    <motor joint="y" gear="100" ctrlrange="-1 1" ctrllimited="true"/>
  </actuator>
</mujoco>"""


class _Maze(MujocoEnv):
    """A body whose observation is its whole state."""

    def __init__(self, maze: str, frame_skip: int, size: int, render_mode: str | None) -> None:
        self.walls = np.array([[cell == "#" for cell in row] for row in _MAZES[maze].split()])
        self.metadata = {"render_modes": ["human", "rgb_array", "depth_array", "rgbd_tuple"]}
        space = spaces.Box(-np.inf, np.inf, (size,), np.float64)
        super().__init__("ant.xml", frame_skip, space, render_mode)

    def put(self, observation: np.ndarray) -> None:
        """Into the state that an observation shows."""
        self.set_state(*np.split(np.float64(observation), [self.model.nq]))

    def _build(self, root: Any, centres: np.ndarray, size: str) -> tuple[Any, Any]:
        for centre in centres:
            place = " ".join(map(str, centre))
            wall = {"type": "box", "pos": place, "size": size, "contype": "1", "conaffinity": "1"}
            ElementTree.SubElement(root.find("worldbody"), "geom", wall, rgba="0.7 0.5 0.3 1")
        model = mujoco.MjModel.from_xml_string(ElementTree.tostring(root, "unicode"))
        return model, mujoco.MjData(model)

    def _move(self, action: np.ndarray, goal: Any) -> tuple[np.ndarray, float]:
        """The observation, and the distance from the goal."""
        self.do_simulation(np.clip(action, -1, 1), self.frame_skip)
        if self.render_mode == "human":
            self.render()
        return self.state_vector(), float(np.linalg.norm(self.data.qpos[:2] - goal))


class AntMaze(_Maze):
    """Gymnasium's ant with D4RL's gears, time step and contacts. Reaching the goal pays 1."""

    def __init__(self, maze: str = "umaze", render_mode: str | None = None) -> None:
        self._corner = 4 * np.array({"umaze": (0, 2), "medium": (5, 5), "large": (8, 6)}[maze])
        super().__init__(maze, 5, 29, render_mode)

    def _initialize_simulation(self) -> tuple[Any, Any]:
        root: Any = ElementTree.parse(self.fullpath).getroot()
        root.find("option").set("timestep", "0.02")
        # With this margin, half of D4RL's, today's MuJoCo gives the steps that the files hold.
        contact = {"solref": ".02 1", "solimp": ".8 .8 .01", "margin": "0.005"}
        root.find("default/geom").attrib |= contact
        for motor in root.iter("motor"):
            motor.set("gear", "30")
        rows, columns = np.nonzero(self.walls)
        return self._build(root, np.c_[4 * columns - 4, 4 * rows - 4, 0 * rows + 1], "2 2 1")

    def reset_model(self) -> np.ndarray:
        """As in D4RL's v2, each episode draws its goal anew within the goal's cell."""
        generator, model = self.np_random, self.model
        self.goal = self._corner + generator.uniform(0, 1, 2) + generator.uniform(0, 0.5, 2)
        position = self.init_qpos + generator.uniform(-0.1, 0.1, model.nq)
        self.set_state(position, generator.normal(0, 0.1, model.nv))
        return self.state_vector()

    def step(self, action: np.ndarray) -> tuple[np.ndarray, Any, bool, bool, dict[str, Any]]:
        observation, distance = self._move(action, self.goal)
        arrived = distance <= _REACH
        return observation, float(arrived), arrived, False, {"success": arrived}


class Maze2D(_Maze):
    """A ball that starts in any free cell, and is paid at each step for being near the goal."""

    def __init__(
        self, maze: str = "umaze", dense: bool = False, render_mode: str | None = None
    ) -> None:
        self.goal = {"open": (2, 3), "umaze": (1, 1), "medium": (6, 6), "large": (7, 9)}[maze]
        self._dense = dense
        super().__init__(maze, 1, 4, render_mode)

    def _initialize_simulation(self) -> tuple[Any, Any]:
        rows, columns = np.nonzero(self.walls)
        centres = np.c_[rows + 1, columns + 1, 0 * rows]
        return self._build(ElementTree.fromstring(_BALL), centres, "0.5 0.5 0.2")

    def reset_model(self) -> np.ndarray:
        generator = self.np_random
        position = generator.choice(np.argwhere(~self.walls)) + generator.uniform(-0.1, 0.1, 2)
        self.set_state(position, generator.normal(0, 0.1, 2))
        return self.state_vector()

    def step(self, action: np.ndarray) -> tuple[np.ndarray, Any, bool, bool, dict[str, Any]]:
        self.set_state(self.data.qpos.copy(), self.data.qvel.clip(-5, 5))
        observation, distance = self._move(action, self.goal)
        reward = np.exp(-distance) if self._dense else distance <= _REACH
        return observation, float(reward), False, False, {"success": distance <= _REACH}
