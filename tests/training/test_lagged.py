"""The loop whose environments step while the agent learns."""

import threading

import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation

from tests.helpers import TINY, as_flags, curves, run_python, stored_rows, weights
from tfrl.agents import Agent, Decision
from tfrl.errors import NumericalError
from tfrl.training.loops import lagged

BLOCKS = {"num_envs": 2, "num_updates_per_env_step": 0.25, "num_random_actions": 0}


class Tally(Agent):
    """Its action is a hundredth of the updates that it knows of."""

    concurrent, beside = True, staticmethod(lambda updates: np.float32(0))

    def __init__(self, spec, config, networks):
        self.updates = tf.Variable(0.0)

    def act(self, observation, state, seed, explore):
        return Decision(0 * observation[:, :1] + self.updates / 100, state)

    def update(self, batch, seed):
        loss = tf.numpy_function(self.beside, [self.updates.assign_add(1)], tf.float32)
        return {"loss": tf.reshape(loss, [])}


class Still(gymnasium.Env):
    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, actions=None, on_step=lambda: None):
        self.action_space, self.on_step = actions or spaces.Box(-1, 1, (1,)), on_step

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.on_step()
        self.time += 1
        return np.zeros(1, np.float32), 0.0, False, self.time == 5, {}


def test_the_policy_is_one_block_of_updates_behind(train):
    run = train(Still, Tally, replay_capacity=100, **BLOCKS)
    known = np.rint(100 * stored_rows(run.directory)[1][:, 0, 0])
    # One update begins at step 12, and then four at each 16th. Each shows when the next ones begin.
    assert known.tolist() == [0] * 14 + [1] * 8 + [5] * 8 + [9] * 8 + [13] * 6


def test_environments_step_while_an_update_runs(trainer, monkeypatch):
    updating, stepped, met = threading.Event(), threading.Event(), []

    def beside(updates):
        if updates == 2:
            updating.set()
            met.append(stepped.wait(60))
        return np.float32(0)

    def on_step():
        if run.step == 28 and updating.wait(60):
            stepped.set()

    monkeypatch.setattr(Tally, "beside", staticmethod(beside))
    run = trainer(lambda: Still(on_step=on_step), Tally, log_interval=90, eval_interval=0, **BLOCKS)
    run.learn(30)
    assert met == [True]


def test_a_nan_in_the_learners_thread_stops_the_run_and_the_thread(train, monkeypatch):
    monkeypatch.setattr(Tally, "beside", staticmethod(lambda n: np.float32(np.nan if n > 6 else 0)))
    threads = threading.active_count()
    with pytest.raises(NumericalError, match="loss became nan"):
        train(Still, Tally, **BLOCKS)
    assert threading.active_count() == threads


def test_neither_the_thread_nor_stops_change_a_bit(train, monkeypatch):
    whole = train(agent="brisk", run_name="whole", **BLOCKS)
    monkeypatch.setattr(lagged, "ThreadPoolExecutor", lambda count: lagged.InTurn())
    train(agent="brisk", run_name="parts", max_timesteps=50, log_interval=6, **BLOCKS)
    parts = train(agent="brisk", run_name="parts", **BLOCKS)
    assert weights(parts.directory) == weights(whole.directory)


def test_an_environment_may_ask_the_live_policy(trainer):
    def answers(steps):
        seen = []

        def envs():
            return Still(on_step=lambda: seen.append(float(run.policy([0.0])[0])))

        run = trainer(envs, Tally, run_name=str(steps), eval_interval=0, **BLOCKS)
        for _ in range(60 // steps):
            run.learn(steps)
        return np.rint(100 * np.array(seen[::2])).tolist()

    assert answers(60) == answers(4) == [0] * 6 + [1] * 8 + [5] * 8 + [9] * 8


@pytest.mark.long
def test_every_step_with_images_reaches_replay_though_numpy_could_act(trainer):
    def encoder(shape, features):
        layers = keras.layers.Reshape([36 * 36]), keras.layers.Dense(features)
        return keras.Sequential([keras.Input(shape), *layers])

    space = spaces.Box(0, 255, (36, 36, 1), np.uint8)

    def seen():
        return TransformObservation(Still(), lambda _: space.high, space)

    run = trainer(seen, "brisk", networks={"encoder": encoder}, image_features=4, **BLOCKS)
    run.learn(30)
    assert run.replay.num_frames() == 28


def sines(inputs, outputs):
    layers = [keras.layers.Dense(4, tf.sin), keras.layers.Dense(outputs)]
    return keras.Sequential([keras.Input((inputs,)), *layers])


@pytest.mark.long
@pytest.mark.parametrize(
    ("actions", "settings", "lags"),
    [
        (spaces.Discrete(3), {"hold_steps": 2}, True),
        (spaces.Tuple([spaces.MultiBinary(2), spaces.Box(-1, 1)]), {"history": "on"}, True),
        (spaces.Box(-1, 1), {"networks": {"actor": sines}}, False),
    ],
)
def test_brisk_lags_wherever_numpy_can_act(trainer, actions, settings, lags):
    run = trainer(lambda: Still(actions), "brisk", **settings)
    run.learn(40)
    assert isinstance(run._parts.loop, lagged.LaggedLoop) == lags
    assert run.agent.critic_optimizer.steps > 0


@pytest.mark.long
def test_under_xla_one_thread_and_many_give_the_same_bits(tmp_path, monkeypatch):
    settings = TINY | BLOCKS | {"sample_batch_size": 512, "hidden_sizes": "64,64"}
    flags = "--agent=brisk", "--env_name=Pendulum-v1", "--save_dir=.", *as_flags(settings)
    for threads in "1", "4":
        monkeypatch.setenv("TF_NUM_INTEROP_THREADS", threads)
        run_python("-m", "binaries.train_online", *flags, f"--run_name={threads}", cwd=tmp_path)
    assert weights(tmp_path / "1") == weights(tmp_path / "4")
    assert curves(tmp_path / "1")[0] == curves(tmp_path / "4")[0]
