"""What `brisk` finds out about its task, and a run that goes on with what it found."""

import collections

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import tfrl
from tests.helpers import curves, play, running, weights
from tfrl.commands.evaluate import score_policy
from tfrl.commands.policy_flags import ScoringConfig
from tfrl.datasets.memory import history_for_experience
from tfrl.eval.baselines import random_actions
from tfrl.wrappers.history import History


class Tank(gymnasium.Env):
    """A level that follows the action after a `delay`, with a `lag`. It should be 0."""

    observation_space, action_space = spaces.Box(-9, 9, (1,)), spaces.Box(-1, 1, (1,))

    def __init__(self, delay=0, lag=2, steps=50, deadline=False):
        self.delay, self.lag, self.steps, self.deadline = delay, lag, steps, deadline

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.time = self.np_random.uniform(-1, 1), 0
        self.line = collections.deque([0.0] * self.delay)
        return np.float32([self.level]), {}

    def step(self, action):
        self.line.append(float(action[0]))
        self.level += (self.line.popleft() - self.level + self.np_random.normal(0, 0.1)) / self.lag
        self.time += 1
        over = self.time == self.steps
        reward = -abs(self.level)
        return np.float32([self.level]), reward, over and self.deadline, over, {}


TANK = f"{__name__}:Tank"
REVIEWED = {"start_training_timesteps": 300, "replay_capacity": 2_000, "max_timesteps": 400}
REVIEWED |= {"log_interval": 100, "eval_interval": 200, "checkpoint_interval": 200}
DELAYED = REVIEWED | {"env_kwargs": {"delay": 1}}


@pytest.mark.parametrize(
    ("tank", "length"),
    [({}, 0), ({"delay": 1}, 2), ({"delay": 6}, 8), ({"deadline": True, "steps": 20}, 2)],
)
def test_the_history_is_as_long_as_the_task_needs(tank, length):
    with running(TANK, 4, env_kwargs=tank) as runner:
        spec = runner.pipeline.spec
        rows = play(runner, random_actions(spec, 0), 250)
    history, usable = History(1, spec.actions, 32), np.ones_like(rows.ended)
    assert history_for_experience(rows, usable, history, [2, 8, 32]) == length


@pytest.mark.long
@pytest.mark.parametrize(
    ("tank", "given", "grows"),
    [
        ({"lag": 300, "steps": 1_000}, {}, True),
        ({"lag": 300, "steps": 1_000}, {"discount": 0.99}, False),
        ({"lag": 300, "steps": 100}, {}, False),
        ({"lag": 2, "steps": 1_000}, {}, False),
    ],
)
def test_the_horizon_grows_only_on_a_long_slow_task(train, tank, given, grows):
    settings = {"start_training_timesteps": 2_000, "max_timesteps": 2_010, "replay_capacity": 3_000}
    settings |= dict.fromkeys(["log_interval", "eval_interval", "checkpoint_interval"], 5_000)
    run = train(TANK, "brisk", env_kwargs=tank, num_envs=2, history="off", **settings | given)
    found = [each["settings"].get("discount") for each in run.summary["revisions"]]
    assert any(discount and discount > 0.995 for discount in found) == grows


@pytest.mark.long
def test_a_revised_run_says_so_and_resumes_exactly_from_before_at_and_after(train, capsys):
    whole = train(TANK, "brisk", run_name="whole", **DELAYED)
    assert "so this run takes history=on, history_length=2" in capsys.readouterr().out
    for steps in 200, 300, 340, 400:
        parts = train(TANK, "brisk", run_name="parts", **DELAYED | {"max_timesteps": steps})
    assert parts.summary["revisions"] == whole.summary["revisions"]
    assert weights(parts.directory) == weights(whole.directory)
    assert curves(parts.directory)[0][-1] == curves(whole.directory)[0][-1]


@pytest.mark.long
def test_policies_from_both_sides_of_a_revision_play_and_a_new_run_inherits_it(train):
    run = train(TANK, "brisk", keep_policies=True, **DELAYED)
    for step, remembers in (200, False), (400, True):
        assert tfrl.load_policy(run.directory, step=step).pipeline.remembers == remembers
        scoring = ScoringConfig(run_dir=str(run.directory), step=step, eval_episodes=2)
        assert -100 < score_policy(scoring)["mean_return"] < 0
    later = train(TANK, "brisk", init_from=run.directory, run_name="later", **DELAYED)
    assert tfrl.load_policy(later.directory).pipeline.config.history_length == 2


def test_with_history_off_a_delay_changes_nothing(train):
    run = train(TANK, "brisk", history="off", **DELAYED | {"max_timesteps": 308})
    assert run.summary["revisions"] == []


@pytest.mark.parametrize(
    ("limit", "given", "found"),
    [
        (300, {}, [{"n_step": 3, "horizon_growth": 2, "hold_steps": 2}]),
        (300, {"horizon_growth": 1}, [{"n_step": 3}]),
        (300, {"discount": 0.9}, [{"n_step": 3}]),
        (100, {}, []),
    ],
)
@pytest.mark.long
def test_it_looks_further_ahead_where_a_long_episode_can_end_early(train, limit, given, found):
    settings = REVIEWED | {"max_timesteps": 304, "history": "off", "max_episode_steps": limit}
    run = train(TANK, "brisk", env_kwargs={"deadline": True}, **settings | given)
    assert [each["settings"] for each in run.summary["revisions"]] == found


def test_a_long_past_gets_no_credit_for_undoing_what_a_short_one_has_overfitted(monkeypatch):
    with running(TANK, 4) as runner:
        spec = runner.pipeline.spec
        rows = play(runner, random_actions(spec, 0), 20)
    for short, long, length in (0.6, 0.5, 0), (0.5, 0.4, 8):
        errors = [np.full((80, 3), each) for each in (0.5, 0.5, short, long)]
        monkeypatch.setattr("tfrl.datasets.memory._held_out_errors", lambda *_, e=errors: e)
        found = history_for_experience(rows, rows.ended | True, History(1, spec.actions, 8), [2, 8])
        assert found == length
