"""A simulator that is learned from a log, and replays that log under other actions.

Only the reward and the columns that actions move are modelled. A clock, a price or the weather is
taken from the log, and so is each step's noise, which is what the model leaves unexplained there
(counterfactual replay; Buesing et al. 2018, arXiv:1811.06272). Under the logged actions, a replay
is therefore the log itself, and all that both share cancels in a gain.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.datasets.dataset import Dataset, episode_lengths, episode_steps
from tfrl.datasets.encoding import encoded_sample
from tfrl.datasets.memory import with_history
from tfrl.datasets.streams import FEWEST_UNITS
from tfrl.eval.offline.effects import moved_columns
from tfrl.eval.offline.logged_practice import LoggedPractice
from tfrl.networks.behavior import distant_past, split_action
from tfrl.networks.regression import Regression
from tfrl.runtime.executor import trace
from tfrl.wrappers.pipeline import Pipeline
from tfrl.wrappers.stage import PipelineState

# From an agent's observations, and the logged rows that they stand in for, to its actions.
Decide = Callable[[np.ndarray, np.ndarray], np.ndarray]
# From inputs [members or 1, rows, size] to each member's means.
Model = Callable[[np.ndarray], np.ndarray]

MEMBERS, GROUPS_HELD = 8, 2  # Each member is fitted without two of eight groups of rows.
GROUP_STEPS = 64
_FEWEST_ROWS, _MOST_NUMBERS = 2_000, 64
_FEWEST_STEPS, _MOST_STEPS, _ROWS_A_STEP = 1_500, 4_000, 4
_LONGEST_EPISODE = 5  # times the mean


class Replay(NamedTuple):
    """Stretches of the log under other actions. Arrays have the shape [members, rows, ...].

    Attributes:
        rows: The logged rows that were replayed, one stretch after another.
        observation: As the simulator's own pipeline gives it, which begins with the frame.
    """

    rows: np.ndarray
    observation: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    next_frame: np.ndarray


def why_no_simulator(dataset: Dataset, pipeline: Pipeline) -> str | None:
    """Completes "No learned simulator is used, as", unless one can be."""
    if pipeline.spec.action_kind not in ("bounded", "mixed", "multi_discrete"):
        return "it needs actions with bounds"
    if len(dataset) < _FEWEST_ROWS:
        return f"it needs {_FEWEST_ROWS:,} steps"
    if pipeline.spec.images or pipeline.has_masks or pipeline.layout.size > _MOST_NUMBERS:
        return f"it takes no images, no masks, and at most {_MOST_NUMBERS} numbers"
    if len(np.unique(episode_lengths(dataset.ends)[dataset.terminals[dataset.ends]])) > 1:
        return "it cannot tell when an episode would end"
    return None


class Simulator:
    """An ensemble that predicts a step's reward, and its changes of the columns that actions move.

    Attributes:
        pipeline: Gives the observations that the model reads, with any history that it needs.
        log: The transitions, as that pipeline encodes them.
        timestep: The number of steps before each row in its episode.
        longest: The most steps that a stretch should have, as all are replayed side by side.
        moved: Marks the numbers of a frame that actions move.
        shocks: The unforeseen changes of the other numbers.
        held: Marks the rows that each member was fitted without, shape [members, rows].
        noise: What each member leaves unexplained of each row's moved numbers.
    """

    def __init__(self, dataset: Dataset, pipeline: Pipeline, history: int, seed: int) -> None:
        """The model sees so many steps of `history`."""
        plain = Pipeline(pipeline.observation_space, pipeline.action_space)
        self.dataset, self.pipeline = dataset, with_history(plain, history)
        self.log = log = encoded_sample(dataset, self.pipeline, len(dataset))
        self.practice = LoggedPractice(log, self.pipeline.spec, seed)
        rows, lengths = np.arange(len(log)), episode_lengths(log.ended)
        self.timestep = episode_steps(log.ended)
        self.longest = int(_LONGEST_EPISODE * lengths.mean())
        self._frames = dataset.observations.astype(np.float32)
        self._next_frames = np.where(
            log.terminated[:, None], self._frames, np.float32(dataset.next_observations)
        )
        self.moved, self.shocks = moved_columns(log, self.pipeline, self.practice.surprises)
        changes = self._next_frames - self._frames
        # With the time among the inputs, a drift is not put down to a change of practice.
        time = rows if dataset.times is None else dataset.times - dataset.times.min()
        self._given = np.c_[changes[:, ~self.moved], time].astype(np.float32)

        groups = np.cumsum(self.timestep % GROUP_STEPS == 0)
        if dataset.units is not None and len(np.unique(dataset.units)) >= FEWEST_UNITS:
            groups = np.unique(dataset.units, return_inverse=True)[1]
        self.held = (groups - np.arange(MEMBERS)[:, None]) % MEMBERS < GROUPS_HELD
        inputs, changes = self._inputs(log.observation, log.action, rows), changes[:, self.moved]
        self._mean_reward = log.reward.mean(dtype=np.float64)
        rewards = (log.reward - self._mean_reward)[:, None]
        # A reward is often a sharp function of the state that the step reaches.
        self._reward_model = self._fit(np.c_[inputs, changes], rewards, slice(None), seed)
        self._change_model: Model = lambda x: np.zeros((MEMBERS, x.shape[1], 0), np.float32)
        if self.moved.any():
            self._change_model = self._fit(inputs, changes, ~log.terminated, seed)
        self.noise = changes - _in_blocks(self._change_model, inputs)
        self._reward_noise = (rewards - _in_blocks(self._reward_model, np.c_[inputs, changes]))[
            ..., 0
        ]
        low, high = self._frames.min(0), self._frames.max(0)
        self._limits = 2 * low - high, 2 * high - low  # or a runaway would end in NaN

    def replay(
        self,
        firsts: np.ndarray,
        lengths: np.ndarray,
        decide: Decide,
        pipeline: Pipeline | None = None,
        other_noise: bool = False,
    ) -> Replay:
        """Has each member play stretches of so many steps from these first rows.

        Args:
            firsts: The first row of each stretch.
            lengths: Their numbers of steps, which must not pass the episodes' ends.
            decide: The policy.
            pipeline: The policy's, if it is not the simulator's own.
            other_noise: Takes the states' noise from other rows, and gives the rewards none. The
                replay is then a forecast, which knows nothing of how the stretch turned out.
        """
        pipelines = [self.pipeline, *([pipeline] if pipeline else [])]
        member = np.arange(MEMBERS).repeat(len(firsts))
        rows, lengths = np.tile(firsts, MEMBERS), np.tile(lengths, MEMBERS)
        shifts = other_noise * (member + 1) * (len(self.log) // (MEMBERS + 1))
        states = [self._state_before(each, rows) for each in pipelines]
        frames, steps = self._frames[rows], []
        for step in range(lengths.max()):
            runs = [
                x.run(np, frames, None, states[k], frames=True) for k, x in enumerate(pipelines)
            ]
            seen = [observation for observation, _ in runs]
            action = self._clipped(np.asarray(decide(seen[-1], rows)))
            states = [x.act(action, runs[k][1])[1] for k, x in enumerate(pipelines)]
            inputs = self._inputs(seen[0], action, rows)
            noise = self.noise[member, (rows + shifts) % len(self.log)]
            changes = _by_member(self._change_model, inputs) + noise
            changes *= ~self.log.terminated[rows, None]
            reward = _by_member(self._reward_model, np.c_[inputs, changes])[:, 0]
            reward += self._reward_noise[member, rows] * (not other_noise)
            before, frames = frames, self._next_frames[rows]
            frames[:, self.moved] = before[:, self.moved] + changes
            frames = frames.clip(*self._limits)
            steps.append((rows, seen[0], action, self._mean_reward + reward, frames))
            rows = rows + (step + 1 < lengths)  # One that is over marks time, and is dropped below.
        going = np.arange(lengths.max()) < lengths[:, None]
        arrays = (np.stack(each, 1)[going] for each in zip(*steps, strict=True))
        played = Replay(*(each.reshape(MEMBERS, -1, *each.shape[1:]) for each in arrays))
        return played._replace(rows=played.rows[0])

    def stretches(self, longest: int) -> tuple[np.ndarray, np.ndarray]:
        """Cuts the log's episodes into stretches, and returns their first rows and lengths."""
        firsts = np.flatnonzero(self.timestep % min(longest, self.longest) == 0)
        return firsts, np.diff(firsts, append=len(self.log))

    def as_dataset(self, played: Replay, lengths: np.ndarray) -> Dataset:
        """Makes an episode of each member's replay of each stretch."""
        ends = np.isin(np.arange(len(played.rows)), np.cumsum(lengths) - 1)
        observation, action, reward, next_frame = map(np.concatenate, played[1:])
        return dataclasses.replace(
            self.dataset,
            observations=observation[:, : next_frame.shape[1]],
            actions=self.pipeline.actions.to_rows(action),
            rewards=reward.astype(np.float32),
            next_observations=next_frame,
            terminals=np.tile(self.log.terminated[played.rows], MEMBERS),
            ends=np.tile(ends, MEMBERS),
            rows=np.tile(self.dataset.rows[played.rows], MEMBERS),
            units=None,
            times=None,
        )

    def _fit(
        self, inputs: np.ndarray, targets: np.ndarray, rows: np.ndarray | slice, seed: int
    ) -> Model:
        model = Regression(
            inputs.shape[1], targets.shape[1], distant_past(self.pipeline.spec), members=MEMBERS
        )
        steps = min(max(len(inputs) // _ROWS_A_STEP, _FEWEST_STEPS), _MOST_STEPS)
        model.fit(inputs[rows], targets[rows], self.held[:, rows], steps, seed)
        rows_of_members = tf.TensorSpec([None, None, inputs.shape[1]])
        predict = trace(lambda x: model(x)[0]).get_concrete_function(rows_of_members)
        return lambda x: predict(tf.constant(x, tf.float32)).numpy()

    def _inputs(self, observation: np.ndarray, action: np.ndarray, rows: np.ndarray) -> np.ndarray:
        spec = self.pipeline.spec
        return np.hstack(
            [observation[:, spec.numbers], *split_action(action, spec), self._given[rows]]
        )

    def _clipped(self, action: np.ndarray) -> np.ndarray:
        branches = len(self.pipeline.spec.action_choices)
        return np.hstack([action[:, :branches], action[:, branches:].clip(-1, 1)])

    def _state_before(self, pipeline: Pipeline, rows: np.ndarray) -> PipelineState:
        """Shows a pipeline the logged steps that led up to these rows."""
        config = pipeline.config
        lead = config.num_stack_frames + (config.history_length if pipeline.history else 0)
        state = pipeline.initial_state(len(rows))
        state = state._replace(steps=self.timestep[np.maximum(rows - lead, 0), None])
        for earlier in np.maximum(rows - np.arange(lead, 0, -1)[:, None], 0):
            state = state.cleared(self.timestep[earlier] == 0)
            state = pipeline.run(np, self._frames[earlier], None, state, frames=True)[1]
            state = pipeline.act(self.log.action[earlier], state)[1]
        return state.cleared(self.timestep[rows] == 0)


def _by_member(model: Model, inputs: np.ndarray) -> np.ndarray:
    """Gives each member its share of the rows."""
    return np.concatenate(model(inputs.reshape(MEMBERS, -1, inputs.shape[1])))


def _in_blocks(model: Model, inputs: np.ndarray) -> np.ndarray:
    """Gives each member all the rows."""
    return np.concatenate([model(x[None]) for x in np.array_split(inputs, len(inputs) // 1_000)], 1)
