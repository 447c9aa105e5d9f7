"""Hindsight replay (Andrychowicz et al. 2017, arXiv:1707.01495), with the strategy "future"."""

import numpy as np
import tensorflow as tf

from tfrl.envs.goals import ACHIEVED, DESIRED, Goals
from tfrl.replay.uniform import TFUniformReplayBuffer
from tfrl.types import Spec, Transition

# Steps ahead in which a goal is sought. At the usual discount, later ones say little.
FURTHEST = 128


class Hindsight:
    """Gives drawn rows a goal that their episode achieved later.

    It reads the episode's end from the buffer at each draw. So it has no index to keep or to save,
    and takes rows of episodes that are still open.
    """

    def __init__(self, goals: Goals, spec: Spec, count: int, time_limit: int | None) -> None:
        """Of every `count` + 1 rows, one keeps its original goal."""
        self._goals, self._count = goals, count
        self._reach = min(time_limit or FURTHEST, FURTHEST)
        self._achieved = spec.fields[ACHIEVED].spans[-1]
        self._desired = spec.fields[DESIRED].spans  # in each frame of a stack
        self._pixels = spec.numbers.start

    def relabel(
        self,
        batch: Transition,
        buffer: TFUniformReplayBuffer,
        times: tf.Tensor,
        streams: tf.Tensor,
        seed: tf.Tensor,
    ) -> Transition:
        """Relabels rows [B] or sequences [B, n], which begin at those time steps and streams."""
        size = batch.ended.shape[0] * self._count // (self._count + 1)
        if not size:
            return batch
        rows, goal = batch[:size], self._later_goals(buffer, times[:size], streams[:size], seed)
        achieved = rows.next_observation[..., self._achieved]
        goal = tf.broadcast_to(goal[:, None], achieved.shape) if achieved.shape.rank == 3 else goal
        goals = achieved, rows.next_observation[..., self._desired[-1]], goal
        flat = [tf.reshape(each, [-1, goal.shape[-1]]) for each in goals]
        flat += [tf.reshape(each, [-1]) for each in (rows.reward, rows.terminated)]
        reward, terminated = tf.numpy_function(self._goals.relabel, flat, [tf.float32, tf.bool])
        changed = {
            "observation": self._with_goal(rows.observation, goal),
            "next_observation": self._with_goal(rows.next_observation, goal),
            "reward": tf.reshape(reward, rows.reward.shape),
            "terminated": tf.reshape(terminated, rows.terminated.shape),
        }
        return batch.replace(
            **{k: tf.concat([new, getattr(batch, k)[size:]], 0) for k, new in changed.items()}
        )

    def as_batches_will_be(self, rows: Transition, step: tf.Tensor) -> Transition:
        """Alters a step of each environment, so that normalisers fit relabelled rows too.

        Every second step has its achieved goal as its goal. Now and then the extra "at_goal" is
        set, with what arriving pays and whether it terminates.
        """
        achieved = rows.next_observation[:, self._achieved]
        swapped = self._with_goal(rows.observation, achieved)
        reward, ends = self._goals.on_arrival
        extras = {"at_goal": step % max(self._reach // 2, 1) == 0}
        extras |= {"goal_reward": np.float32(reward), "goal_ends": ends}
        return rows.replace(
            observation=tf.where(step % 2 == 0, swapped, rows.observation),
            extras={**rows.extras, **extras},
        )

    def _later_goals(
        self, buffer: TFUniformReplayBuffer, times: tf.Tensor, streams: tf.Tensor, seed: tf.Tensor
    ) -> tf.Tensor:
        ahead = tf.range(self._reach, dtype=tf.int64)
        ended = buffer.read(lambda rows: rows.ended, times[:, None] + ahead, streams[:, None])
        last = tf.reduce_min(tf.where(ended, ahead, ahead[-1]), axis=1)
        choices = tf.minimum(last, buffer.steps_after(times)) + 1
        later = times + tf.random.stateless_uniform(times.shape, seed, 0, 2**62, tf.int64) % choices
        # With images, a stored observation is its frames' numbers and then the rest.
        seen = buffer.read(lambda rows: tf.nest.flatten(rows.next_observation)[-1], later, streams)
        return seen[:, self._achieved.start - self._pixels : self._achieved.stop - self._pixels]

    def _with_goal(self, observation: tf.Tensor, goal: tf.Tensor) -> tf.Tensor:
        parts, start = [], 0
        for span in self._desired:
            parts += [observation[..., start : span.start], goal]
            start = span.stop
        return tf.concat([*parts, observation[..., start:]], axis=-1)
