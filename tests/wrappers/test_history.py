"""The stage that adds past observations, past actions and a clock."""

import numpy as np
import pytest
from gymnasium import spaces

import tfrl
from tests.helpers import pipeline_of, play, running
from tests.toys import Match, Spot
from tfrl.eval.baselines import random_actions
from tfrl.wrappers.history import without_history

BOX = spaces.Box(-1, 1, (1,))


def test_blocks_hold_mean_offsets_and_actions_and_the_clock_comes_last():
    pipeline = pipeline_of(BOX, BOX, history="on", history_length=4)
    state, seen = pipeline.initial_state(1), []
    for reading, action in (10, 0.1), (11, 0.2), (13, 0.3), (16, 0.4), (20, 0.5):
        row, state = pipeline.observe(np.float32([[reading]]), None, state)
        state = pipeline.act(np.float32([[action]]), state)[1]
        seen.append(row[0])
    np.testing.assert_array_equal(seen[0], [10, 0, 0, 0, 0, 0, 0, 0])
    np.testing.assert_allclose(seen[1], [11, -1, 0.1, -1, 0, -1, 0, 0.001])
    np.testing.assert_allclose(seen[4], [20, -4, 0.4, -7, 0.3, -9.5, 0.15, 0.004], 1e-6)
    assert pipeline.spec.present == slice(0, 1)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("Follow-v0", {}),
        ("Aim-v0", {}),
        ("Match-v0", {"env_kwargs": {"mask": "info", "choices": 2}, "max_episode_steps": 7}),
    ],
)
def test_a_history_that_is_added_later_equals_the_live_one(env, settings):
    with running(env, 3, history="on", history_length=5, **settings) as runner:
        pipeline = runner.pipeline
        live = play(runner, random_actions(pipeline.spec, 0), 40)
    assert live.ended.any()
    again = pipeline.history.replay(without_history(live, pipeline.spec))
    np.testing.assert_array_equal(again.observation, live.observation)
    np.testing.assert_array_equal(again.next_observation, live.next_observation)


@pytest.mark.parametrize(
    ("env", "agent"),
    [
        (Match, "dqn"),
        pytest.param(Spot, "dqn", marks=pytest.mark.long),
        pytest.param("Follow-v0", "ppo", marks=pytest.mark.long),
        pytest.param("Follow-v0", "brisk", marks=pytest.mark.long),
    ],
)
def test_any_agent_takes_it_and_reset_clears_it(train, env, agent):
    run = train(env, agent, history="on", history_length=2, max_timesteps=32, max_episode_steps=9)
    policy = tfrl.load_policy(run.directory)
    policy.observation_space.seed(0)
    one, other = (policy.observation_space.sample() for _ in range(2))

    def first_value(*earlier):
        policy.reset()
        for observation in earlier:
            policy(observation)
        return np.ravel(policy.values(one)).tolist()

    assert first_value() != first_value(other) and first_value() == first_value()
    with pytest.raises(tfrl.UsageError, match="takes no batch"):
        policy.batch([one])


def test_only_brisk_finds_out_for_itself(train):
    with pytest.raises(tfrl.UsageError, match="choose on or off"):
        train(agent="sac", history="auto")
