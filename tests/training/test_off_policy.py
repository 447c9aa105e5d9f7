"""The loop, seen through an agent that reports what it is given."""

import gc
import itertools
import random
import signal
import weakref

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfrl
from tests.helpers import loop_state, records, stored_rows
from tests.toys import Counter, Probe
from tfrl.agents import Agent, AgentConfig, Decision, option
from tfrl.commands.evaluate import score_policy
from tfrl.commands.policy_flags import ScoringConfig
from tfrl.networks import Every
from tfrl.runs.checkpoints import last_variables


@pytest.mark.parametrize("gymnasium_resets", [False, True])
def test_rows_never_cross_an_episodes_end_also_where_the_buffer_wraps(train, gymnasium_resets):
    kinds = itertools.cycle([(2, True), (3, False), (4, True)])

    def make():
        env = Counter(*next(kinds))
        return gymnasium.wrappers.Autoreset(env) if gymnasium_resets else env

    run = train(make, num_envs=3, replay_capacity=21)
    observation, _, reward, following, terminated, ended, *_ = stored_rows(run.directory)
    assert observation.shape == (7, 3, 2)
    assert observation.dtype == np.float32
    np.testing.assert_array_equal(following[..., 0], observation[..., 0] + 1)
    np.testing.assert_array_equal(reward, 1)
    np.testing.assert_array_equal(ended, following[..., 0] == [2, 3, 4])
    np.testing.assert_array_equal(terminated, ended & [True, False, True])
    for record in filter(lambda record: "train/loss" in record, records(run.directory)):
        assert record["train/step error"] == 0
        assert record["train/age error"] == 0  # the policy's state restarts with each episode
        assert record["train/largest initial"] == 0


def test_a_termination_at_the_time_limit_is_a_termination(train):
    _, _, _, _, terminated, ended, *_ = stored_rows(
        train("Counter-v0", max_episode_steps=3).directory
    )
    assert ended.any()
    np.testing.assert_array_equal(terminated, ended)


def test_episodes_log_their_figures_and_normalisers_count_real_steps(train):
    run = train(
        "Counter-v0",
        num_envs=2,
        normalize_observations=True,
        normalize_rewards=True,
        discount=0.5,
        max_timesteps=92,
        eval_env_kwargs={"length": 5, "offset": 1000},
    )
    for record in records(run.directory):
        if "train/FPS" in record:
            assert record["train/returns"] == record["train/episode length"] == 3
            assert record["train/info/is_success"] == 1
    assert run.summary["last_score"] == 5
    variables = loop_state(run.directory)["variables"]
    assert variables["observation_moments/count"] == pytest.approx(90, abs=1e-3)  # 2 are pending
    np.testing.assert_allclose(variables["observation_moments/mean"], [1, 7], atol=1e-4)
    np.testing.assert_allclose(variables["observation_moments/variance"], [2 / 3, 0], atol=1e-4)
    sums_variance = np.var([1, 1.5, 1.75])
    assert variables["reward_scaler/moments/variance"] == pytest.approx(sums_variance, abs=1e-4)


def test_rewards_are_scaled_and_then_shifted(trainer, caplog):
    settings = {"env_kwargs": {"reward": 2}, "reward_scale": 10, "reward_shift": -5}
    run = trainer("Counter-v0", "sac", discount=0.0, critic_lr=0.03, **settings)
    run.learn(400)
    assert run.policy.values([0, 7], [0]) == pytest.approx(15 / 10, abs=0.1)
    assert "include reward_shift" in caplog.text
    assert run.evaluate()["mean_return"] == 3 * 2


def test_brisk_finds_the_units_of_the_rewards_that_it_learns_from(train):
    settings = {"env_kwargs": {"reward": 2}, "discount": 0.0, "reward_scale": 10, "reward_shift": 5}
    run = train("Counter-v0", "brisk", max_timesteps=400, **settings)
    assert last_variables(run.directory)["agent/values/centre"] == pytest.approx(25, rel=0.01)


def test_huge_and_constant_observations_and_zero_rewards_stay_finite(train):
    kwargs = {"offset": 1e6, "reward": 0}
    run = train(
        "Counter-v0",
        "algae",
        env_kwargs=kwargs,
        normalize_observations=True,
        normalize_rewards=True,
    )
    assert np.isfinite([value for r in records(run.directory) for value in r.values()]).all()


def test_the_environment_gets_clipped_actions_and_the_learner_the_unclipped(train):
    env = Counter(action_space=spaces.Box(-0.2, 0.2, (1,)))
    run = train(lambda: env, eval_in_training_env=True, num_random_actions=0)
    assert np.abs(env.actions).max() == np.float32(0.2)
    assert records(run.directory)[-1]["train/largest action"] > 1
    assert records(run.directory)[-1]["train/action error"] == 0


def test_discrete_actions_keep_their_start(train):
    env = Counter(action_space=spaces.Discrete(3, start=-1))
    settings = {"eval_interval": 0, "num_random_actions": 30, "replay_open_episode": False}
    run = train(lambda: env, eval_in_training_env=True, **settings)
    assert set(env.actions[:30]) == set(env.actions[30:]) == {-1, 0, 1}
    assert env.actions[:30] != env.actions[30:60] == [-1, 0, 1] * 10
    policy = tfrl.load_policy(run.directory)
    assert [policy(np.zeros(2)) for _ in range(4)] == [-1, 0, 1, -1]
    policy.reset()
    assert policy(np.zeros(2)) == -1


@pytest.mark.parametrize("bound", [np.inf, np.finfo(np.float32).max])
def test_an_agent_that_squashes_refuses_unbounded_actions(train, bound):
    with pytest.raises(tfrl.UsageError, match="finite bounds"):
        train(lambda: Counter(action_space=spaces.Box(-bound, bound, (1,))), "sac")


@pytest.mark.parametrize(
    ("num_envs", "ratio", "start", "updates"),
    [(1, 1, 10, 80), (1, 0.1, 10, 8), (2, 3, 10, 240), (1, 1, 0, 89)],
)
def test_updates_follow_the_ratio(train, num_envs, ratio, start, updates):
    run = train(num_envs=num_envs, num_updates_per_env_step=ratio, start_training_timesteps=start)
    assert loop_state(run.directory)["variables"]["agent/updates"] == updates


def test_a_nan_in_a_loss_stops_the_run_and_keeps_the_last_checkpoint(train, tmp_path):
    with pytest.raises(tfrl.NumericalError, match=r"step 60.*loss became nan.*step 50 is kept"):
        train(run_name="run", eval_interval=0, nan_at_update=51)
    assert loop_state(tmp_path / "runs" / "run")["collector"]["steps"] == 50
    assert tfrl.load_policy(tmp_path / "runs" / "run").step == 50


@pytest.mark.parametrize("eager", [False, True])
def test_the_update_is_traced_once_unless_eager(train, eager):
    calls = []

    class Counting(Probe):
        def update(self, batch, seed):
            calls.append(tf.executing_eagerly())
            return super().update(batch, seed)

    train(agent=Counting, eager=eager)
    assert calls == ([True] * 80 if eager else [False])


def test_a_run_leaves_nothing_behind_in_the_process(train):
    agents = []

    class Watched(Probe):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            agents.append(weakref.ref(self))

    def global_state():
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        return random.getstate(), np.random.get_state()[1].tolist(), handlers

    before = global_state()
    train(agent=Watched)
    assert global_state() == before
    gc.collect()
    assert agents[0]() is None


def test_a_variable_that_no_checkpoint_would_hold_is_refused(train):
    hidden = tf.Variable(0.0)

    class Hiding(Probe):
        def update(self, batch, seed):
            return {"loss": hidden.assign_add(1)}

    with pytest.raises(tfrl.UsageError, match="no checkpoint would hold"):
        train(agent=Hiding)


def test_mistakes_leave_no_folder(train, tmp_path):
    shared = Counter()
    for env, settings, message in [
        (None, {}, "Name an environment"),
        (shared, {"num_envs": 2}, "more environments than this one instance"),
        (lambda: shared, {}, "same environment twice"),
        ("Follow-v0", {"replay_capacity": 10**14}, "GB of memory"),
        ("Follow-v0", {"replay_capacity": 1, "num_envs": 2}, "at least num_envs"),
        ("Follow-v0", {"eval_env_kwargs": {"centre": 3}}, "The policy takes"),
        ("Follow-v0", {"eval_in_training_env": True, "subprocess_envs": True}, "drop one"),
        ("Follow-v0", {"callbacks": print}, "list of functions"),
    ]:
        with pytest.raises(tfrl.UsageError, match=message):
            train(env, **settings)
    assert not (tmp_path / "runs").exists()


def test_randomness_that_would_not_repeat_is_pointed_out(train, caplog):
    class Unseeded(Probe):
        def update(self, batch, seed):
            return {"loss": tf.random.normal([])}

    train(max_timesteps=12)
    assert "global generator" not in caplog.text
    train(agent=Unseeded, max_timesteps=12)
    assert "global generator" in caplog.text


def test_updates_wait_for_their_interval(train):
    run = train(update_interval=70, num_updates_per_env_step=0.5)
    assert loop_state(run.directory)["variables"]["agent/updates"] == 35


def test_a_policy_on_action_bins_is_evaluated_and_gives_the_environments_actions(train):
    run = train(agent="dqn", action_bins=3, max_timesteps=20)
    assert tfrl.load_policy(run.directory)([0.5]).tolist() in ([-1.0], [0.0], [1.0])
    scores = score_policy(ScoringConfig(run_dir=str(run.directory)))
    assert scores["mean_return"] == pytest.approx(run.summary["last_score"])


@pytest.mark.long
def test_without_its_buffer_algae_resumes_before_another_episode_starts(train):
    settings = {"checkpoint_replay": False, "eval_max_steps": 2}
    train("Pendulum-v1", "algae", max_timesteps=20, **settings)
    run = train("Pendulum-v1", "algae", max_timesteps=40, **settings)
    assert loop_state(run.directory)["variables"]["updates"] == (20 - 10) + (40 - 30)


def test_the_config_of_a_numbered_folder_resumes_that_folder(train):
    first, second = (train(max_timesteps=1, resume=False) for _ in range(2))
    again = tfrl.train_online(config=second.directory / "config.toml")
    assert again.directory == second.directory != first.directory


class Alternating(Agent):
    """Counts its delayed steps."""

    calls = 1

    def __init__(self, spec, config, networks):
        self.delayed, self.made = Every(2, []), tf.Variable(0)

    def act(self, observation, state, seed, explore):
        return Decision(0 * observation[:, :1], state)

    def update(self, batch, seed):
        for _ in range(self.calls):
            self.delayed(lambda: self.made.assign_add(1))
        return {"reward": tf.reduce_mean(batch.reward)}


@pytest.mark.parametrize("checkpoint_replay", [True, False])
def test_a_delayed_step_keeps_its_turn_across_a_resume(train, checkpoint_replay):
    for steps in 13, 24:
        run = train(agent=Alternating, max_timesteps=steps, checkpoint_replay=checkpoint_replay)
    variables = loop_state(run.directory)["variables"]
    assert variables["updates"] == (14 if checkpoint_replay else 4)
    assert variables["agent/made"] == variables["updates"] // 2


class Undecorated(AgentConfig):
    rate: float = option(0.1, "Would be no flag.")


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"calls": 0}, "`delayed` once"),
        ({"calls": 2}, "`delayed` once"),
        ({"update": lambda self, batch, seed: None, "__init__": lambda *_: None}, "not NoneType"),
        ({"update": lambda _, b, seed: {"r": b.reward}, "__init__": lambda *_: None}, "r has the"),
        ({"Config": Undecorated}, "@dataclasses.dataclass"),
    ],
)
def test_a_mistake_in_an_agent_is_named(train, members, message):
    with pytest.raises(tfrl.UsageError, match=message):
        train(agent=type("Mistaken", (Alternating,), members))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_actions": 5}, "num_actions describes logged data"),
        ({"networks": print}, "dict by role"),
        ({"env_kwargs": {"rewards": {0: 1.0}}}, "text as keys"),
        ({"env": "FrozenLake-v1", "env_kwargs": {"map_name": "5x5"}}, "KeyError.'5x5'"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(train, settings, message):
    with pytest.raises(tfrl.UsageError, match=message):
        train(**settings)
