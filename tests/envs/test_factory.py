import gymnasium
import numpy as np
import pytest

import tfrl
from tests.helpers import play, running
from tests.toys import Counter
from tfrl import UsageError
from tfrl.envs.atari import _Game
from tfrl.envs.batch import derive_seeds
from tfrl.envs.factory import EnvConfig, make_env
from tfrl.envs.interface import time_limit
from tfrl.types import Transition

# Gymnasium runs Pusher-v4 only on MuJoCo 2.
MUJOCO = [
    name
    for name, spec in gymnasium.registry.items()
    if "envs.mujoco" in str(spec.entry_point) and spec.version >= 4 and name != "Pusher-v4"
]


@pytest.mark.parametrize("name", MUJOCO)
def test_every_mujoco_task_replays_its_open_episode_to_the_bit(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with running(name, max_episode_steps=4) as runner, running(name, max_episode_steps=4) as other:
        actions, generator = runner.pipeline.spec.actions, np.random.default_rng(0)
        assert actions.kind == "bounded"
        play(runner, lambda _: generator.random((1, *actions.shape), "f") / 10, 7)
        assert not other.restore(runner.state()).any()
        ours, theirs = (
            play(x, lambda _: np.zeros((1, *actions.shape)), 2) for x in (runner, other)
        )
        np.testing.assert_array_equal(ours.observation, theirs.observation)
    assert not list(tmp_path.iterdir())  # no MUJOCO_LOG.TXT


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("HalfCheetah-v2", {}, "retired.*Use HalfCheetah-v4"),
        ("DM-HalfCheetah-v2", {}, "Use HalfCheetah-v4"),
        ("Hopper-v3", {}, "Use Hopper-v4"),
        ("Pusher-v2", {}, "Use Pusher-v5"),
        ("halfcheeta-v4", {}, "Did you mean HalfCheetah-v4"),
        ("Pendulum-v0", {}, "Did you mean Pendulum-v1"),
        ("no_such_module:Env-v0", {}, "no_such_module"),
        ("Pendulum-v1", {"env_kwargs": {"gravity": 1}}, "gravity"),
        ("ALE/Pong-v5", {"env_kwargs": {"frameskip": 4}}, '"preprocess": false'),
        ("Counter-v0", {"time_feature": True}, "max_episode_steps"),
        (lambda: gymnasium.make("Pendulum-v1"), {"max_episode_steps": 500}, "cannot lengthen"),
    ],
)
def test_a_mistake_names_its_cure(name, settings, message):
    with pytest.raises(UsageError, match=message):
        running(name, **settings).__enter__()


@pytest.mark.parametrize("source", ["Counter-v0", Counter])
def test_arguments_and_a_time_limit_reach_the_environment(source):
    config = EnvConfig(env_kwargs={"length": 9, "reward": 2}, max_episode_steps=5)
    env = make_env(source, config.for_evaluation(reward=3))
    assert (env.unwrapped.length, env.unwrapped.reward, time_limit(env)) == (9, 3, 5)


@pytest.mark.parametrize("name", ["BreakoutNoFrameskip-v4", "ALE/Breakout-v5"])
def test_an_atari_episode_is_a_whole_game_that_replays_to_the_bit(name):
    generator = np.random.default_rng(0)
    with running(name, num_stack_frames=4) as runner, running(name, num_stack_frames=4) as other:
        assert runner.pipeline.spec.images == ((84, 84, 4),)
        steps = []
        while not runner.episodes:
            steps.append(runner.step(generator.integers(4, size=1)))
        game = Transition.stack(steps)
        assert game.observation.dtype == np.uint8
        assert (game.terminated.sum(), game.ended.sum()) == (5, 1)  # lives, and games
        assert runner.episodes[0].total_reward == game.reward.sum()
        play(runner, lambda _: generator.integers(4, size=1), 40)
        assert not other.restore(runner.state()).any()


def test_ale_pys_vector_environment_begins_and_ends_lives_as_a_single_game_does():
    for native in False, True:
        with tfrl.Collector("ALE/Breakout-v5", 2, native_vector=native) as collector:
            rows = collector.collect(lambda _: np.zeros(2, int), steps=400)  # with no FIRE
        for terminated, ended in zip(rows.terminated.T, rows.ended.T, strict=True):
            assert terminated[: ended.argmax() + 1].sum() == 5  # the lives of the first game


def frames(env, seed, steps=60):
    actions = np.random.default_rng(0).integers(env.action_space.n, size=steps)
    return np.array([env.reset(seed=seed)[0], *(env.step(action)[0] for action in actions)])


@pytest.mark.parametrize("name", ["ALE/Pong-v5", "SeaquestNoFrameskip-v4"])
def test_an_atari_seed_alone_decides_the_game_and_no_reset_loads_the_rom(name, monkeypatch):
    with make_env(name, EnvConfig()) as env:
        monkeypatch.delattr(type(env.unwrapped), "load_game")
        first, other = frames(env, 1), frames(env, 2, steps=150)
        np.testing.assert_array_equal(frames(env, 1), first)
        assert (first != other[: len(first)]).any()


def test_a_quick_atari_reset_gives_the_game_that_loading_the_rom_gives():
    name = "SpaceInvadersNoFrameskip-v4"
    with make_env(name, EnvConfig(env_kwargs={"mode": 1})) as env:
        frames(env, 0, steps=200)
        plain = gymnasium.make(name, mode=1, obs_type="grayscale")
        plain = _Game(gymnasium.wrappers.AtariPreprocessing(plain))
        np.testing.assert_array_equal(frames(env, 3), frames(plain, 3))


@pytest.mark.parametrize(
    ("name", "kwargs", "share"),
    [
        ("ALE/Pong-v5", {}, 0.25),
        ("ALE/Pong-v5", {"repeat_action_probability": 0}, 0),
        ("ale_py:PongNoFrameskip-v4", {}, 0),
    ],
)
def test_atari_actions_stick_for_single_frames_as_the_id_says(name, kwargs, share, monkeypatch):
    with make_env(name, EnvConfig(env_kwargs=kwargs)) as env:
        env.reset(seed=0)
        taken, step = [], env.unwrapped.step
        monkeypatch.setattr(env.unwrapped, "step", lambda a: step(taken.append(a) or a))
        for action in (chosen := [2, 3] * 100):
            env.step(action)
    assert np.mean(np.not_equal(taken[::4], chosen)) == pytest.approx(share, rel=0.3)


def test_neighbouring_seeds_share_no_episode():
    assert derive_seeds(7, 100)[0] == 7
    assert derive_seeds(7, 100)[:10] == derive_seeds(7, 10)
    assert len({*derive_seeds(7, 100), *derive_seeds(8, 100)}) == 200
