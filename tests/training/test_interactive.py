import sys
import threading

import numpy as np
import pytest

import tfrl
from tests.helpers import live_weights, loop_state, records, run_python
from tests.tank import PI, Tank
from tfrl.runtime import executor

SMALL = {"hidden_sizes": (8,), "xla": False, "quiet": True, "sample_batch_size": 16}
SMALL |= {"start_training_timesteps": 20, "log_interval": 50, "replay_capacity": 1_000}


@pytest.fixture
def plant(tmp_path):
    def open_(env, **settings):
        settings = SMALL | {"save_dir": tmp_path, "controller": PI} | settings
        return tfrl.Trainer.interactive(env.observation_space, env.action_space, **settings)

    return open_


def drive(trainer, env, steps, observation=None):
    for _ in range(steps):
        observation = env.reset(seed=len(env.episodes))[0] if observation is None else observation
        observation, *rest = env.step(trainer.ask(observation))
        trainer.tell(observation, *rest)
        observation = None if rest[1] or rest[2] else observation
    return observation


@pytest.mark.long
def test_it_learns_from_every_step_compiles_nothing_later_and_goes_on(plant, monkeypatch):
    env, interval, ended = Tank(), sys.getswitchinterval(), []

    class Note(tfrl.Callback):
        def on_episode_end(self, trainer, episode):
            ended.append(episode.length)

    with plant(env, callbacks=[Note()], max_action_change=5, cost_limit=9) as trainer:
        first = live_weights(trainer)
        with monkeypatch.context() as patch:
            patch.setattr(executor, "trace", None)
            drive(trainer, env, 205)
            trainer.log({"mine/level": 3})
            trainer.save()
        rows = trainer.replay.gather_all()
        learned = live_weights(trainer)
    seen = [level for episode in env.episodes for level, _ in episode]
    np.testing.assert_array_equal(rows.observation[0, :, 0], seen[:204])
    assert ended == [10] * 20
    assert max(abs(np.diff([v for _, v in each])).max() for each in env.episodes) <= 5
    assert any(first[name] != learned[name] for name in first if "actor" in name)
    assert sys.getswitchinterval() == interval
    assert any("train/critic_loss" in record for record in records(trainer.directory))

    updates = loop_state(trainer.directory)["variables"]["updates"]
    with plant(env, callbacks=[Note()], max_action_change=5, cost_limit=9) as again:
        assert again.step == 205
        assert int(again.replay.num_frames()) >= 204
        drive(again, env, 10)
    assert again.step == 215
    assert loop_state(again.directory)["variables"]["updates"] >= updates > 0


@pytest.mark.long
def test_ask_and_tell_do_not_wait_for_a_learner_that_hangs_or_fails(plant):
    env, hangs, go_on = Tank(length=None), threading.Event(), threading.Event()

    def callback(record):
        hangs.set()
        go_on.wait(60)
        raise ValueError("in a callback")

    trainer = plant(env, callbacks=[callback], real_time=True)
    observation = drive(trainer, env, 60)
    assert hangs.wait(60)
    observation = drive(trainer, env, 600, observation)
    assert trainer.step == 660
    go_on.set()
    trainer._background._thread.join(60)
    with pytest.raises(ValueError, match="in a callback"):
        drive(trainer, env, 1, observation)
    drive(trainer, env, 3, np.float32([env.level]))
    trainer.close()
    rule = PI()
    wanted = [np.clip(rule([level])[0], 10, 50) for level, _ in env.episodes[0]]
    np.testing.assert_allclose([v for _, v in env.episodes[0]][-3:], wanted[-3:], atol=1e-3)


def test_calls_out_of_order_and_bad_readings(plant, caplog):
    with plant(Tank(), history="off") as trainer:
        for call, message in [
            (lambda: trainer.tell([0], 0), "without an ask"),
            (lambda: trainer.ask([0, 1]), "has the shape"),
            (trainer.learn, "learns by itself"),
            (trainer.evaluate, "no environment"),
        ]:
            with pytest.raises(tfrl.UsageError, match=message):
                call()
        rule = PI()
        np.testing.assert_allclose(trainer.ask([1]), rule([1]), atol=1e-4)
        with pytest.raises(tfrl.UsageError, match="called twice"):
            trainer.ask([1])
        with pytest.raises(tfrl.UsageError, match="reward"):
            trainer.tell([2], None)
        trainer.tell([9], 0)  # The next ask has a newer reading.
        np.testing.assert_allclose(trainer.ask([2]), rule([2]), atol=1e-4)
        for _ in range(5):
            trainer.tell([np.nan], 0)
            np.testing.assert_allclose(trainer.ask([np.nan]), rule([2]), atol=1e-4)
        trainer.tell([np.nan], 0)
        with pytest.raises(tfrl.TfrlError, match="safe state"):
            trainer.ask([np.inf])
        for level, reward in (3, np.nan), (-1, 0), (-2, 0), (-3, 0):
            np.testing.assert_allclose(trainer.ask([level]), rule([level]), atol=1e-4)
            trainer.tell([-4], reward)
    rows = trainer.replay.gather_all()
    np.testing.assert_array_equal(rows.observation[0, :, 0], [1, -1, -2])
    np.testing.assert_array_equal(rows.next_observation[0, :, 0], [2, -2, -3])
    np.testing.assert_array_equal(rows.ended[0], [True, False, False])
    assert caplog.text.count("gave a NaN") == 1
    with pytest.raises(tfrl.UsageError, match="closed"):
        trainer.ask([0])


@pytest.mark.parametrize(("agent", "kind"), [("td3", "box"), ("dqn", "discrete")])
def test_another_agent_learns_up_to_its_end_and_then_only_acts(plant, agent, kind):
    env = Tank(kind)
    with plant(
        env, agent=agent, controller=None, max_timesteps=60, num_random_actions=10
    ) as trainer:
        drive(trainer, env, 60)
        trainer._background._thread.join(60)
        assert trainer.ask([1.5]) == trainer.policy([1.5])
    assert loop_state(trainer.directory)["variables"]["updates"] > 0
    assert "train/returns" in records(trainer.directory)[0]
    with pytest.raises(tfrl.UsageError, match="with replay"):
        tfrl.Trainer.interactive(env.observation_space, env.action_space, agent="ppo")


SCRIPT = """
import os, time, tfrl
from tests.tank import PI, Tank
from tests.training.test_interactive import SMALL, drive
from tfrl.training.interactive import background

background._SAVE_SECONDS = 0.1
env = Tank(length=None)
trainer = tfrl.Trainer.interactive(env.observation_space, env.action_space, controller=PI, **SMALL)
print(trainer.step, int(trainer.replay.num_frames()), flush=True)
observation, first = None, trainer.step
while trainer._journal.saved_step < first + 100:
    observation = drive(trainer, env, 1, observation)
os.kill(os.getpid(), 9)
"""


@pytest.mark.long
def test_after_a_kill_the_same_script_goes_on(tmp_path):
    outputs = [run_python("-c", SCRIPT, cwd=tmp_path, status=-9) for _ in range(2)]
    (step, _), (later, rows) = (map(int, each[0].split()) for each in outputs)
    assert step == 0
    assert later >= 100
    assert rows >= later - 1


def test_a_mask_holds_also_after_a_save(plant):
    with plant(Tank("discrete"), controller=None) as trainer:
        for legal in [2, 0, 1] * 3:
            assert trainer.ask([1], action_mask=np.arange(3) == legal) == legal
            trainer.tell([1], 0)
            trainer.save()
