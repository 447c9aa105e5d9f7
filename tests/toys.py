"""Small environments and agents whose right answers are known."""

import dataclasses
import os
import time
from pathlib import Path

import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tfrl.agents import Agent, AgentConfig, Decision, option


class Counter(gymnasium.Env):
    """Observes its step count, from `offset`, in one array that it reuses."""

    def __init__(self, length=3, terminates=True, reward=1.0, offset=0.0, action_space=None):
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
        self.action_space = action_space or spaces.Box(-1, 1, (1,))
        self.length, self.terminates, self.reward, self.offset = length, terminates, reward, offset
        self.array = np.zeros(2)
        self.actions = []

    def observe(self):
        self.array[:] = self.offset + self.count, 7.0  # the second column is constant
        return self.array

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return self.observe(), {}

    def step(self, action):
        self.actions.append(action)
        self.count += 1
        over = self.count == self.length
        info = {"is_success": over, "note": "text", "ragged": np.zeros(self.count)}
        ends = over and self.terminates, over and not self.terminates
        return self.observe(), self.reward, *ends, info


class Follow(gymnasium.Env):
    """The best action is `centre` plus half the observation's distance from it.

    Episodes end by chance or by the registered limit, so resuming one needs the generator.
    """

    def __init__(self, centre=0.0, noisy=False, fault=None, fault_step=None):
        self.observation_space = spaces.Box(centre - 1, centre + 1, (1,))
        self.action_space = spaces.Box(centre - 1, centre + 1, (1,))
        self.noisy, self.fault, self.fault_step, self.centre = noisy, fault, fault_step, centre
        self.steps = 0

    def observe(self):
        generator = np.random.default_rng(list(os.urandom(8))) if self.noisy else self.np_random
        self.offset = generator.uniform(-1, 1)
        return np.float32([self.centre + self.offset])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        reward = -((float(action[0]) - self.centre - self.offset / 2) ** 2)
        observation = self.observe()
        if self.steps == self.fault_step:
            if self.fault == "reward":
                reward = np.nan
            else:
                observation[0] = np.inf
        return observation, reward, bool(self.np_random.random() < 0.03), False, {}


class Match(gymnasium.Env):
    """Shows one of three options for each choice, and pays 1 where the action names them all.

    With `mask` ("info" or "dict"), one wrong option of each choice is illegal, and raises.
    """

    def __init__(self, choices=1, mask=None, start=0):
        self.choices, self.mask, self.start = choices, mask, start
        if choices == 1:
            self.observation_space = spaces.Discrete(3)
            self.action_space = spaces.Discrete(3, start=start)
        else:
            self.observation_space = spaces.MultiDiscrete([3] * choices)
            self.action_space = spaces.MultiDiscrete([3] * choices, start=[start] * choices)
        if mask == "dict":
            legal = spaces.MultiBinary(3 * choices)
            self.observation_space = spaces.Dict(shown=self.observation_space, action_mask=legal)

    def observe(self):
        self.shown = self.np_random.integers(3, size=self.choices)
        self.illegal = (self.shown + self.np_random.integers(1, 3, self.choices)) % 3
        legal = np.int8(np.arange(3) != self.illegal[:, None])
        shown = self.shown.copy() if self.choices > 1 else int(self.shown[0])
        if self.mask == "dict":
            return {"shown": shown, "action_mask": legal.ravel()}, {}
        return shown, {"action_mask": tuple(legal)} if self.mask else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe()

    def step(self, action):
        assert self.action_space.contains(action)
        assert not (self.mask and (action - self.start == self.illegal).any())
        reward = float((action - self.start == self.shown).all())
        observation, info = self.observe()
        return observation, reward, False, False, info


class Spot(gymnasium.Env):
    """A bright spot lies left or right in a noisy image. Moving toward it pays 1, and away -1.

    With `state`, a number beside the image says whether to move away instead.
    """

    def __init__(self, discrete=True, state=False, shape=(8, 8, 1)):
        self.image = self.observation_space = spaces.Box(0, 255, shape, np.uint8)
        if state:
            self.observation_space = spaces.Dict(image=self.image, state=spaces.Box(-1, 1, (1,)))
        self.action_space = spaces.Discrete(2) if discrete else spaces.Box(-1, 1, (1,))
        self.discrete, self.state = discrete, state

    def observe(self):
        image = self.np_random.integers(50, size=self.image.shape, dtype=np.uint8)
        side, sign = self.np_random.choice([-1, 1], 2)
        row, column = self.np_random.integers(6), 3 + 2 * side
        image[row : row + 2, column : column + 2] = 255
        self.goal = side * sign if self.state else side
        return {"image": image, "state": np.float32([sign])} if self.state else image

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        reward = self.goal * (2.0 * action - 1 if self.discrete else float(action[0]))
        return self.observe(), reward, False, False, {}


class Recall(gymnasium.Env):
    """Shows a sign only at first, and pays 1 for naming it on the third step."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.count = int(self.np_random.integers(2)), 0
        return np.float32([2 * self.cue - 1]), {}

    def step(self, action):
        self.count += 1
        over = self.count == 3
        return np.float32([0]), float(over and action == self.cue), over, False, {}


class Aim(gymnasium.Env):
    """Hybrid actions. The option that the observation's sign names pays most, near 7 or (-1, 2)."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, nested=False):
        boxes = [spaces.Box(0, 10, (1,)), spaces.Box(-4, 4, (1, 2)), spaces.Box(0, 1, (0,))]
        choice, self.nested = spaces.Discrete(3, start=1), nested
        self.action_space = spaces.Tuple([choice, *([spaces.Tuple(boxes)] if nested else boxes)])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign = self.np_random.choice([-1, 1])
        return np.float32([self.sign]), {}

    def step(self, action):
        assert self.action_space.contains(action)
        first, second, _ = action[1] if self.nested else action[1:]
        miss = [abs(first - 7).sum() / 5, abs(second - [-1, 2]).sum() / 4, 0][action[0] - 1]
        reward = float(action[0] == 1 + (self.sign > 0)) - miss**2 / 2
        return np.float32([0]), reward, True, False, {}


class Corridor(gymnasium.Env):
    """Three rooms in a row. Leaving pays more at once than going on, but terminates.

    Going on in the last room stays there, and meets the time limit. At a discount of 0.9, going on
    is worth 5.67, 6.3 and 7. Leaving seems better to an agent that does not bootstrap, and in the
    last room to one that takes the limit for a termination or bootstraps through a termination.
    A continuous action is the chance of going on, from -1 for never to 1 for always.
    """

    observation_space = spaces.Discrete(3)

    def __init__(self, kind="discrete"):
        self.kind, choice, box = kind, spaces.Discrete(2), spaces.Box(-1, 1, (1,))
        self.action_space = {
            "discrete": choice,
            "multi_discrete": spaces.MultiDiscrete([2]),
            "bounded": box,
            "hybrid": spaces.Tuple([choice, box, box]),
        }[kind]

    def chance(self, action):
        first = float(action if self.kind == "discrete" else action[0])
        return (first + 1) / 2 if self.kind == "bounded" else first

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.room = 0
        return self.room, {}

    def step(self, action):
        chance, last = self.chance(action), self.room == 2
        goes_on, self.room = bool(self.np_random.random() < chance), min(self.room + 1, 2)
        reward = np.interp(chance, [0, 1], [1, 0.7] if last else [0.2, 0])
        return self.room, reward, not goes_on, last and goes_on, {}


class Lottery(gymnasium.Env):
    """Has one action and one step, and pays 1 in every tenth episode."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(1)
    played = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.float32([0]), {}

    def step(self, action):
        self.played += 1
        return np.float32([0]), float(self.played % 10 == 0), True, False, {}


class Stalling(Follow):
    """At its 40th step in training, waits while the working folder has a file called "stall"."""

    def step(self, action):
        if self.steps == 39 and Path("stall").exists():
            Path(f"stalled-{os.getpid()}").touch()
            while Path("stall").exists():
                time.sleep(0.1)
        return super().step(action)


gymnasium.register("Stalling-v0", Stalling, max_episode_steps=5, disable_env_checker=True)
gymnasium.register("Corridor-v0", Corridor, disable_env_checker=True)
gymnasium.register("Aim-v0", Aim, disable_env_checker=True)
gymnasium.register("Match-v0", Match, max_episode_steps=10, disable_env_checker=True)
gymnasium.register("Spot-v0", Spot, max_episode_steps=10, disable_env_checker=True)
gymnasium.register("Counter-v0", Counter, disable_env_checker=True)
gymnasium.register("Follow-v0", Follow, max_episode_steps=17, disable_env_checker=True)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ProbeConfig(AgentConfig):
    nan_at_update: int = option(0, "The update whose loss is NaN.", at_least=0)


class Probe(Agent):
    """Learns nothing, explores with unclipped noise, and reports on the batches that it gets."""

    Config = ProbeConfig
    action_kinds = ("bounded", "unbounded", "discrete")
    needs = ("initial_observation",)
    state_size = 1  # the episode's steps so far

    def __init__(self, spec, config, networks):
        self.spec, self.config = spec, config
        self.updates = tf.Variable(0, dtype=tf.int64)

    def act(self, observation, state, seed, explore):
        count = tf.shape(observation)[0]
        if self.spec.action_kind == "discrete":
            action = tf.cast(state[:, 0], tf.int32) % self.spec.action_size
        else:
            action = (
                3.0 * explore * tf.random.stateless_normal([count, self.spec.action_size], seed)
            )
        return Decision(action, state + 1, {"chosen": action, "age": state[:, 0]})

    def update(self, batch, seed):
        def worst(error):
            return tf.reduce_max(tf.abs(tf.cast(error, tf.float32)))

        count = batch.observation[:, 0]
        return {
            "loss": tf.where(self.updates.assign_add(1) == self.config.nan_at_update, np.nan, 0.0),
            "step error": worst(batch.next_observation[:, 0] - count - 1),
            "age error": worst(batch.extras["age"] - count),
            "action error": worst(batch.action - batch.extras["chosen"]),
            "largest action": worst(batch.action),
            "largest initial": worst(batch.extras["initial_observation"][:, 0]),
        }


def follow_log(rows=200, bias=0.0, noise=0.5, seed=0):
    """Episodes of ten steps of `Follow`, under its best policy plus a bias and noise."""
    generator = np.random.default_rng(seed)
    observations = generator.uniform(-1, 1, (rows, 1))
    actions = (observations / 2 + generator.normal(bias, noise, (rows, 1))).clip(-1, 1)
    return {
        "observations": observations,
        "actions": actions,
        "rewards": -((actions - observations / 2)[:, 0] ** 2),
        "timeouts": np.arange(rows) % 10 == 9,
    }


def match_log(rows=200, start=-1):
    """Uniform actions in `Match`, with states as one-hot codes."""
    shown, action = np.random.default_rng(0).integers(3, size=(2, rows))
    log = {"observations": np.eye(3)[shown], "actions": start + action}
    return log | {"rewards": 1.0 * (shown == action), "timeouts": np.arange(rows) % 10 == 9}


def corridor_log(rows, kind="bounded"):
    """Uniform actions in `Corridor`, with rooms as one-hot codes."""
    env, steps = Corridor(kind), []
    room, _ = env.reset(seed=0)
    draws = np.random.default_rng(1).uniform(-1, 1, (rows, 1))
    for action in draws if kind == "bounded" else 1 * (draws[:, 0] > 0):
        following, reward, terminated, truncated, _ = env.step(action)
        steps.append((np.eye(3)[room], action, reward, np.eye(3)[following], terminated, truncated))
        room = env.reset()[0] if terminated or truncated else following
    names = "observations", "actions", "rewards", "next_observations", "terminals", "timeouts"
    return dict(zip(names, map(np.array, zip(*steps, strict=True)), strict=True))
