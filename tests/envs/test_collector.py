"""The collector, as users' own loops see it."""

import functools
import itertools

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import tfrl
from tests.toys import Counter, Match
from tfrl.replay import TFUniformReplayBuffer


def counters(*lengths):
    remaining = itertools.cycle(lengths)
    return tfrl.Collector(lambda: Counter(next(remaining)), len(lengths))


def echo(observation):
    return tf.zeros([len(observation), 1]), {"seen": observation[:, 0]}


def test_steps_go_on_from_the_last_call_and_batches_slice_and_join():
    with counters(2, 3) as collector:
        batch = collector.collect(echo, steps=2) + collector.collect(echo, steps=3)
        assert [episode.length for episode in collector.episodes] == [3, 2]
    assert batch.extras["seen"].T.tolist() == [[0, 1, 0, 1, 0], [0, 1, 2, 0, 1]]
    np.testing.assert_array_equal(batch.next_observation[..., 0], batch.observation[..., 0] + 1)
    assert batch[1:4, 1].extras["seen"].tolist() == [1, 2, 0]
    assert (len(batch), len(batch.flatten()), len(batch[batch.ended])) == (5, 10, 3)


def test_a_single_step_takes_a_list():
    with tfrl.Collector("Pendulum-v1", 2) as collector:
        assert collector.step([[0.5], [9.0]]).action.tolist() == [[0.5], [9.0]]


def test_episodes_are_whole_and_short_ones_are_not_favoured():
    with counters(2, 20) as collector:
        collector.collect(echo, steps=1)
        batch = collector.collect(echo, episodes=3)
        assert [episode.total_reward for episode in collector.episodes] == [2, 2, 20]
    assert batch.extras["seen"].tolist() == [0, 1, 0, 1, *range(20)]
    assert np.flatnonzero(batch.ended).tolist() == [1, 3, 23]


def test_a_buffer_takes_a_batch_and_gives_such_batches_back():
    with counters(2, 3) as collector:
        batch = collector.collect(echo, steps=6)
    spec = batch[0, 0].map(lambda field: tf.TensorSpec(field.shape, field.dtype))
    buffer = TFUniformReplayBuffer(spec, batch_size=2)
    buffer.add_block(batch)
    drawn, _ = next(iter(buffer.as_dataset(32)))
    assert len(drawn) == 32
    np.testing.assert_array_equal(drawn.extras["seen"] + 1, drawn.next_observation[:, 0])


def test_actions_are_the_environments_own_and_clipped_only_for_it():
    env, action = Counter(action_space=spaces.Box(0, 10, (1,))), np.float32([[1]])

    def triple(_):
        action[:] *= 3  # the same array each time
        return action

    with tfrl.Collector(lambda: env) as collector:
        assert collector.collect(triple, steps=3).action.ravel().tolist() == [3, 9, 27]
    assert np.ravel(env.actions).tolist() == [3, 9, 10]


def test_nested_observations_stay_nested():
    with tfrl.Collector(lambda: Match(mask="dict"), 2) as collector:
        batch = collector.collect(lambda observation: observation["shown"], steps=4)
    assert batch[1:].observation["action_mask"].shape == (3, 2, 3)
    assert batch.reward.all()


def test_mistakes_are_named():
    with counters(2, 3) as collector:
        for amount in ({}, {"steps": 1, "episodes": 1}, {"steps": 0}):
            with pytest.raises(tfrl.UsageError, match="either steps or episodes"):
                collector.collect(echo, **amount)
        with pytest.raises(tfrl.UsageError, match="row for each of the 2"):
            collector.collect(lambda _: np.zeros(1), steps=1)
        with pytest.raises(tfrl.UsageError, match=r"shape \(2, 1\), not \(2,\)"):
            collector.collect(lambda _: np.zeros(2), steps=1)


class Talkative(Counter):
    def step(self, action):
        observation, *outcome, _ = super().step(action)
        return (
            observation,
            *outcome,
            {"cost": observation[0], "inner": {"even": observation[0] % 2}},
        )


@pytest.mark.parametrize("kind", ["separate", "subprocesses", *AutoresetMode])
def test_every_steps_info_is_kept(kind):
    source = functools.partial(Talkative, 3)
    if isinstance(kind, AutoresetMode):
        source = SyncVectorEnv([source] * 2, autoreset_mode=kind)
    with tfrl.Collector(source, 2, subprocess_envs=kind == "subprocesses") as collector:
        for count in [1, 2, 3] * 2:
            collector.step(np.zeros((2, 1)))
            assert list(collector.infos) == [{"cost": count, "inner": {"even": count % 2}}] * 2
