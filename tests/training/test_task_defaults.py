"""A run that is given nothing takes an agent, units and a length that suit its task."""

import json
import re

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.spaces import Box

import tfrl
from tests.helpers import (
    TINY,
    live_weights,
    records,
    running,
    weights,
)
from tests.studies.test_sweep import plan
from tests.toys import Counter, Follow, follow_log
from tfrl.commands import cli
from tfrl.config.sections import OffPolicyConfig
from tfrl.runs.folder import save_settings, stored_settings
from tfrl.studies.planning import RayConfig
from tfrl.studies.results import group_results, read_results
from tfrl.studies.search_plan import SearchPlan, TuneConfig
from tfrl.training import task_defaults
from tfrl.training.request import Request
from tfrl.training.resolution import ONLINE, resolve


def in_units(shift=0.0, scale=1.0, reward_scale=1.0):
    env = gymnasium.wrappers.TransformObservation(
        gymnasium.wrappers.TimeLimit(Follow(), 7),
        lambda seen: seen * scale + shift,
        spaces.Box(-np.inf, np.inf, (1,)),
    )
    return gymnasium.wrappers.TransformReward(env, lambda reward: reward * reward_scale)


IN_UNITS = "tests.training.test_task_defaults:in_units"


@pytest.mark.parametrize(
    ("flags", "agent"),
    [
        ("--env_name=Pendulum-v1", "brisk"),
        ("--env_name=my_module:HalfCheetah --actor_lr=0.1 --num_random_actions=5", "brisk"),
        ("--env_name=HalfCheetah-v4", "algae"),
        ("--env_name=InvertedPendulum-v5", "algae"),
        ("--env_name=Pendulum-v1 --algae_alpha=0.01", "algae"),
        ("--env_name=Pendulum-v1 --nouse_dqn", "algae"),
        ("--env_name=Hopper-v4 --agent=sac --temperature_lr=0.1", "sac"),
    ],
)
def test_the_agent_goes_by_the_task_and_the_flags(flags, agent):
    settings = cli.parse_training_flags(["train_online", *flags.split()], "", ONLINE).settings
    assert settings.run.agent == agent
    assert bool(settings.why_agent) == ("--agent" not in flags)


def unbounded():
    return Counter(action_space=Box(0, np.inf, (1,)))


@pytest.mark.parametrize(
    ("env", "agent", "why"),
    [
        (unbounded, "ppo", "brisk cannot act in Box"),
        (lambda: gymnasium.make("Reacher-v5"), "algae", "MuJoCo"),
    ],
)
@pytest.mark.usefixtures("brief_sampling")
def test_brisk_makes_way_and_the_run_says_why(env, agent, why, capsys):
    small = {"hidden_sizes": "4", "eval_episodes": 1, "eager": True, "save_dir": None}
    with tfrl.Trainer.online(env, **small):
        [line] = [x for x in capsys.readouterr().out.splitlines() if x.startswith("Agent")]
    assert line.startswith(f"Agent: {agent}, as no agent was named") and why in line


@pytest.mark.usefixtures("brief_sampling")
def test_no_agent_follows_init_from_and_takes_only_an_earlier_release_s_algae(train, tmp_path):
    run = train(agent="algae", max_timesteps=12, eager=True)
    given = TINY | {"env_name": "Follow-v0", "save_dir": tmp_path / "runs"}
    assert Request.of_arguments(ONLINE, **given).as_stored().settings.run.agent == "brisk"
    assert resolve(ONLINE, {"init_from": run.directory}, None).run.agent == "algae"

    del run.summary["agent_by_task"]  # as a release wrote it
    (run.directory / "summary.json").write_text(json.dumps(run.summary))
    train(agent="algae", max_timesteps=13, eager=True)
    assert Request.of_arguments(ONLINE, **given).as_stored().settings.directory() == run.directory

    brisk = Request.of_arguments(ONLINE, **given).settings
    brisk.directory().mkdir()
    save_settings(brisk.directory(), brisk)
    assert Request.of_arguments(ONLINE, **given).as_stored().settings.run.agent == "brisk"


def test_a_run_that_a_flag_made_algae_is_not_taken_for_the_default(tmp_path):
    given = TINY | {"env_name": "Follow-v0", "save_dir": tmp_path, "eager": True}
    with tfrl.Trainer.online(algae_alpha=0.01, **given) as trainer:
        trainer.save()
    assert Request.of_arguments(ONLINE, **given).as_stored().settings.run.agent == "brisk"


@pytest.fixture
def brief_sampling(monkeypatch):
    """Ten steps show a scale that is off by thousands."""
    monkeypatch.setattr(task_defaults, "_SAMPLED_STEPS", 10)


def fitted_to(name, agent="sac", **env_kwargs):
    request = Request.of_arguments(ONLINE, env_name=name, agent=agent, max_timesteps=4_000)
    with running(name, env_kwargs=env_kwargs) as runner:
        numbers, rewards = task_defaults.sample_task(runner.envs, runner.pipeline)
    assert len(rewards) == 200
    fits = task_defaults.fit_to_observations(request, numbers)
    fits += task_defaults.fit_to_rewards(request.settings, rewards)
    return {name: value for fit in fits for name, value in fit.defaults.items()}


@pytest.mark.parametrize("units", [{"shift": 20}, {"shift": 7, "scale": 0.1}, {"scale": 1e-3}])
def test_observations_in_raw_units_are_normalised(units):
    assert fitted_to(IN_UNITS, **units) == {"normalize_observations": True}


@pytest.mark.parametrize("scale", [1e-7, 1e-3, 1e4])
def test_rewards_in_raw_units_are_scaled(scale):
    assert 1 < fitted_to(IN_UNITS, reward_scale=scale)["reward_scale"] * scale < 5


def test_rewards_keep_their_scale_where_a_setting_in_their_units_is_given():
    def fits(**given):
        settings = resolve(ONLINE, {"agent": "sac"} | given, None)
        return task_defaults.fit_to_rewards(settings, np.array([1e4]))

    assert fits() and fits(reward_shift=0) and not fits(reward_shift=-1)
    assert fits(agent="c51") and not fits(agent="c51", max_return=10)  # which is the default


@pytest.mark.parametrize("name", [IN_UNITS, "CartPole-v1", "MountainCar-v0", "Pendulum-v1"])
def test_a_task_near_unit_scale_is_left_alone(name):
    assert not fitted_to(name)


@pytest.mark.usefixtures("brief_sampling")
def test_fitted_units_are_said_stored_and_resumed_and_yield_to_a_flag(train, capsys, caplog):
    raw = {"env_kwargs": {"shift": 1e4, "reward_scale": 1e5}, "max_timesteps": 12, "eager": True}
    overruled = train(IN_UNITS, normalize_observations=False, **raw).directory
    run = train(IN_UNITS, **raw).directory
    assert capsys.readouterr().out.count("so this run takes normalize_observations=true") == 1
    assert [stored_settings(x)["normalize_observations"] for x in (overruled, run)] == [False, True]
    assert stored_settings(run)["reward_scale"] < 1e-4

    raw["max_timesteps"] = 15
    assert train(IN_UNITS, **raw).directory == run
    assert train(IN_UNITS, normalize_observations=False, **raw).directory == overruled
    assert weights(run) == weights(train(IN_UNITS, run_name="whole", **raw).directory)
    assert not caplog.messages


@pytest.mark.usefixtures("brief_sampling")
def test_a_fitted_run_is_reproduced_by_its_file_and_is_one_method_on_all_seeds(train, tmp_path):
    raw = {"env_kwargs": {"shift": 1e4, "reward_scale": 1e5}, "max_timesteps": 12, "eager": True}
    first, second = (train(IN_UNITS, seed=seed, **raw).directory for seed in (0, 1))
    again = tfrl.train_online(
        config=first / "config.toml",
        save_dir=tmp_path / "again",
        **raw,
        agent="tests.toys:Probe",
        env_name=IN_UNITS,
    )
    assert weights(again.directory) == weights(first)
    scale = stored_settings(first)["reward_scale"]
    assert stored_settings(second)["reward_scale"] == scale

    file = second / "config.toml"  # as a simulator that takes no seed might have it
    file.write_text(file.read_text().replace(f"reward_scale = {scale}", "reward_scale = 0.5"))
    train(IN_UNITS, reward_scale=0.1, **raw)
    assert [len(group.runs) for group in group_results(read_results(first.parent)[0])] == [1, 2]


@pytest.mark.usefixtures("brief_sampling")
def test_one_instance_is_sampled_unless_it_may_be_hardware(train):
    for hardware in (False, True):
        env = in_units(shift=300, reward_scale=1e5)
        with train(env, live=True, replay_open_episode=not hardware) as trainer:
            trainer.save()
        stored = stored_settings(trainer.directory)
        assert stored["normalize_observations"] and stored["normalize_rewards"] == hardware
        assert (env.unwrapped.steps == 0) == (stored["reward_scale"] == 1) == hardware


@pytest.mark.parametrize("agent", ["ppo", "td3", "dqn"])
@pytest.mark.usefixtures("brief_sampling")
def test_a_run_too_short_for_its_preset_learns_in_a_folder_of_its_own(agent, tmp_path, caplog):
    given = {"agent": agent, "hidden_sizes": "4", "eval_episodes": 1, "eager": True}
    given |= {"save_dir": tmp_path, "env_name": "Follow-v0" if agent == "td3" else "Match-v0"}
    run = tfrl.train_online(max_timesteps=40, **given)
    assert any("loss" in tag for tag in records(run.directory)[-1])
    if agent == "ppo":
        assert tfrl.train_online(max_timesteps=40, **given).directory == run.directory
    longer = Request.of_arguments(ONLINE, max_timesteps=100_000, **given).as_stored()
    assert longer.settings.directory() != run.directory
    assert not caplog.messages


def opened(**given):
    small = {"env_name": "Match-v0", "hidden_sizes": "4", "eager": True}
    with tfrl.Trainer.online(**small | given) as trainer:
        trainer.save()
    return trainer.directory


@pytest.mark.parametrize("agent", ["ppo", "dqn"])
@pytest.mark.usefixtures("brief_sampling")
def test_a_short_run_under_a_fixed_name_does_not_become_the_full_one(agent, tmp_path):
    given = {"agent": agent, "save_dir": tmp_path, "run_name": "x"}
    folder = opened(max_timesteps=40, **given)
    assert opened(max_timesteps=60, **given) == folder
    with pytest.raises(tfrl.RunFolderError, match="another save_dir") as refusal:
        opened(max_timesteps=400_000, **given)
    cure = dict(re.findall(r"--(\w+)=(\d+)", str(refusal.value)))
    assert opened(max_timesteps=400_000, **given, **cure) == folder
    assert opened(max_timesteps=500_000, **given) == folder


@pytest.mark.usefixtures("brief_sampling")
def test_a_short_run_resumes_beside_its_full_length_one(tmp_path, caplog):
    given = {"agent": "dqn", "save_dir": tmp_path}
    short, full = opened(max_timesteps=40, **given), opened(**given)
    assert opened(max_timesteps=40, **given) == opened(max_timesteps=60, **given) == short != full
    assert opened(**given) == full
    assert not caplog.messages


def test_many_environments_get_the_steps_that_they_need():
    def fit(agent, width, **given):
        settings = resolve(ONLINE, {"agent": agent, "env_name": "CartPole-v1"} | given, None)
        return [fit.defaults for fit in task_defaults.fit_to_width(settings, width)]

    assert fit("ppo", 256) == [{"rollout_length": 32, "max_timesteps": 400_000}]
    assert fit("dqn", 256) == fit("brisk", 256) == [{"max_timesteps": 256_000}]
    assert fit("ppo", 256, max_timesteps=10**6) == [{"rollout_length": 32}]
    assert fit("ppo", 16) == fit("dqn", 256, max_timesteps=100) == []


def test_only_intervals_that_were_not_given_grow_and_only_once(tmp_path):
    given = {"agent": "a2c", "native_vector": True, "num_envs": 64, "eval_interval": 20_000}
    given |= {"save_dir": tmp_path, "eager": True, "hidden_sizes": "4"}
    for again in range(3):
        config = {"config": next(tmp_path.iterdir()) / "config.toml"} if again == 1 else None
        with tfrl.Trainer.online(**config or given | {"env_name": "CartPole-v1"}) as trainer:
            trainer.save()
        stored = stored_settings(trainer.directory)
        assert (stored["eval_interval"], stored["log_interval"]) == (20_000, 4 * 5_000)


@pytest.mark.usefixtures("brief_sampling")
def test_a_schedule_grows_with_the_run_however_that_is_split(train):
    settings = {"agent": "a2c", "lr_schedule": "linear", "max_timesteps": 16, "eval_episodes": 1}
    settings["eager"] = True
    with train(live=True, **settings) as pieces:
        pieces.learn(16)
        ended = live_weights(pieces)["model/towers/0/layers/0/1"]
        pieces.learn(5)
    with train(live=True, **settings) as pieces:
        pieces.learn(19)
    with train(live=True, run_name="whole", **settings) as whole:
        whole.learn(40)
    assert live_weights(pieces) == live_weights(whole)
    assert live_weights(whole)["model/towers/0/layers/0/1"] != ended
    assert whole.agent.config.schedule_timesteps == 64


def test_a_log_in_raw_units_is_normalised(train_offline, capsys):
    log = follow_log()
    log |= {name: log[name] + 300 for name in ("observations", "next_observations") if name in log}
    log["rewards"] = 1e5 * log["rewards"]
    with train_offline(log, "td3", live=True, eager=True) as trainer:
        trainer.save()
    stored = stored_settings(trainer.directory)
    assert stored["normalize_observations"] and stored["reward_scale"] < 1e-3
    assert "Agent: td3, as it was named." in capsys.readouterr().out


def test_a_sweep_chooses_agents_by_task_and_leaves_the_fitting_to_its_runs(tmp_path):
    def agents(*flags):
        runs = plan("--env_names=Pendulum-v1,Hopper-v4", f"--save_dir={tmp_path}", *flags)
        assert not runs[0].arguments.keys() & {"normalize_observations", "eval_interval"}
        return [run.arguments["agent"] for run in runs]

    assert agents() == ["brisk", "algae"]
    assert agents("--algae_alpha=0.1") == ["algae", "algae"]
    for run in plan("--agents=algae", "--env_names=Pendulum-v1", f"--save_dir={tmp_path}"):
        run.directory.mkdir()  # as a release left it
        save_settings(run.directory, resolve(ONLINE, run.arguments, None))
    assert agents() == ["algae", "algae"]


@pytest.mark.parametrize(
    ("task", "agent"),
    [
        ([f"--env_name={__name__}:unbounded"], "ppo"),
        (["--env_name=tfrl/Platform-v0"], "brisk"),
    ],
)
def test_sweeps_and_searches_take_the_agent_that_can_act(task, agent, tmp_path):
    flags = [*task, f"--save_dir={tmp_path}"]
    assert [run.arguments["agent"] for run in plan("--seeds=0,1", *flags)] == [agent] * 2
    planned = SearchPlan(TuneConfig(), RayConfig(), ["tune", *flags])
    search = planned.search()
    values = {name: planned.base.values[name] for name in search.space}
    assert planned.fresh_runs(search, "any", values)[0].arguments["agent"] == agent


@pytest.mark.parametrize(
    ("steps", "updates"), [(100, 400), (200, 400 + 277), (400, 400 + 554), (1_000, 400 + 554 + 600)]
)
def test_a_boost_falls_away_once_its_steps_are_over(steps, updates):
    config = OffPolicyConfig(num_updates_per_env_step=1, update_boost=4, boost_timesteps=100)
    assert config.updates_after(steps) == updates


@pytest.mark.long
def test_few_steps_get_more_updates_and_resume_exactly_and_can_be_extended(tmp_path, capsys):
    def train(name, steps=800, **more):
        settings = {"hidden_sizes": "8", "sample_batch_size": 8, "xla": False, "eval_episodes": 1}
        return tfrl.train_online(
            "Follow-v0", save_dir=tmp_path / name, max_timesteps=steps, **settings | more
        )

    whole = train("whole")
    said = capsys.readouterr().out
    assert "800 steps are few" in said and "update_boost=16" in said and "num_envs=1" in said
    assert train("parts", callbacks=[lambda line: line["step"] >= 500]).summary["steps"] == 500
    assert weights(train("parts").directory) == weights(whole.directory)
    longer = train("whole", 1_000)
    assert (longer.directory, longer.summary["steps"]) == (whole.directory, 1_000)
