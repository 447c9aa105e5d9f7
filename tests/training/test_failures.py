"""A simulator that raises or hangs costs no training."""

import multiprocessing
import os
import signal
import time
from pathlib import Path

import gymnasium
import psutil
import pytest

import tfrl
from tests.helpers import (
    STATED_UNITS,
    TINY,
    as_flags,
    curves,
    run_python,
    start_python,
    stored_rows,
    weights,
)
from tests.toys import Counter, Follow, Spot
from tests.training.idle import IDLE


@pytest.fixture(autouse=True)
def no_sample(monkeypatch):
    """The steps that sample a task's units would count toward its failure."""
    monkeypatch.setattr("tfrl.training.task_defaults.has_known_units", lambda settings, env: True)


class Failing(gymnasium.Wrapper):
    """Raises at the `count`-th call of a method over all instances that share `calls`."""

    def __init__(self, env, method, count, calls):
        super().__init__(env)
        self.method, self.count, self.calls = method, count, calls

    def check(self, method):
        if method == self.method:
            self.calls.append(method)
            if len(self.calls) == self.count:
                raise ZeroDivisionError("in the simulator")

    def reset(self, **arguments):
        self.check("reset")
        return self.env.reset(**arguments)

    def step(self, action):
        self.check("step")
        return self.env.step(action)


def failing(make, method="step", count=0):
    calls = []
    return lambda: Failing(gymnasium.wrappers.TimeLimit(make(), 7), method, count, calls)


@pytest.mark.long
@pytest.mark.parametrize(
    ("method", "count", "settings"),
    [
        ("step", 47, {"agent": "ddpg", "noise_type": "ou", "num_envs": 3}),
        ("reset", 7, {"agent": "td3", "num_envs": 2, "normalize_observations": True}),
        ("step", 44, {"agent": "a2c", "num_envs": 2}),
        ("step", 47, {"subprocess_envs": True}),
        ("step", 34, {"eval_interval": 30, "log_interval": 10}),  # in the evaluation
        ("step", 34, {"eval_interval": 30, "eval_in_training_env": True}),
    ],
    ids=str,
)
def test_the_run_is_saved_and_goes_on_to_the_bit(train, method, count, settings):
    settings = {"eval_interval": 0, "checkpoint_interval": 0, "max_timesteps": 60} | settings
    with pytest.raises(ZeroDivisionError) as raised:
        train(failing(Follow, method, count), run_name="broken", **settings)
    assert raised.match(r"Saved at step \d\d\. To go on, run the same command")
    broken = train(failing(Follow), run_name="broken", **settings).directory
    whole = train(failing(Follow), run_name="whole", **settings).directory
    assert (weights(broken), curves(broken)) == (weights(whole), curves(whole))


def test_where_a_new_episode_begins_the_old_one_ends_in_replay(train, caplog):
    def counter():
        return Counter(length=100)

    settings = {"run_name": "run", "eval_interval": 0, "max_timesteps": 20, "eager": True}
    settings |= {"replay_open_episode": False}
    with pytest.raises(ZeroDivisionError, match=r"(?s)Saved at step 11\..*--noreplay_open_episode"):
        train(failing(counter, "step", 12), **settings)
    run = train(failing(counter), **settings)
    assert "A new episode begins" in caplog.text
    observation, _, _, following, _, ended, *_ = stored_rows(run.directory)
    assert observation[:, 0, 0].tolist() == [*range(7), *range(4), *range(7), 0]
    assert (following[:, 0, 0] == observation[:, 0, 0] + 1).all()
    assert ended[:, 0].nonzero()[0].tolist() == [6, 10, 17]


def test_no_stack_of_frames_spans_the_failure(train):
    settings = {"run_name": "run", "eval_interval": 0, "max_timesteps": 14, "num_stack_frames": 2}
    settings |= {"agent": "dqn", "image_features": 4, "replay_open_episode": False, "eager": True}
    with pytest.raises(ZeroDivisionError):
        train(failing(Spot, "step", 12), **settings)
    frames = stored_rows(train(failing(Spot), **settings).directory)[0][:, 0]
    assert (frames[:, 0] == frames[:, 1]).nonzero()[0].tolist() == [0, 7, 11]


def test_a_callback_that_raises_loses_nothing(train):
    with pytest.raises(ZeroDivisionError, match="Saved at step 40"):
        train(agent=IDLE, callbacks=[lambda record: 0 / (record["step"] - 40)])
    assert curves(train(agent=IDLE).directory) == curves(train(agent=IDLE, run_name="a").directory)


def test_a_failure_in_the_first_step_leaves_no_folder(train, tmp_path):
    with pytest.raises(ZeroDivisionError):
        train(failing(Follow, "step", 1), IDLE)
    assert not list((tmp_path / "runs").iterdir())


class Nested(Follow):
    def step(self, action):
        helper = multiprocessing.Process(target=time.sleep, args=[60])
        helper.start()
        helper.join(0.1)
        helper.terminate()
        helper.join(10)
        return self.observe(), helper.exitcode, False, False, {}


@pytest.mark.skipif(os.name != "posix", reason="counts on fork")
def test_a_simulator_in_a_process_can_start_and_stop_its_own():
    with tfrl.Collector(Nested, subprocess_envs=True) as collector:
        assert collector.step([[0.0]]).reward == -signal.SIGTERM


HANGING = """
import ctypes, os, pathlib, time
from tests.toys import Follow

class Hanging(Follow):
    def __init__(self, native):
        super().__init__()
        self.native = native

    def step(self, action):
        if self.steps == 15:
            pathlib.Path(f"hung-{os.getpid()}").touch()
            mutex, libc = ctypes.create_string_buffer(64), ctypes.CDLL(None)
            while True:  # locking twice waits for ever, and no signal interrupts it
                libc.pthread_mutex_lock(mutex) if self.native else time.sleep(1)
        return super().step(action)
"""


@pytest.mark.long
@pytest.mark.skipif(not Path("/proc").exists(), reason="uses Linux's signals and C library")
@pytest.mark.parametrize(
    ("stop", "flags"),
    [
        (signal.SIGTERM, ['--env_kwargs={"native": true}']),
        (signal.SIGINT, ['--env_kwargs={"native": false}', "--subprocess_envs", "--num_envs=3"]),
    ],
)
def test_a_hung_simulator_is_named_and_a_second_signal_ends_all(tmp_path, stop, flags):
    (tmp_path / "hanging.py").write_text(HANGING)
    settings = (
        TINY
        | STATED_UNITS
        | {"env_name": "hanging:Hanging", "agent": "tests.toys:Probe", "quiet": True}
    )
    command = "-m", "binaries.train_online", *as_flags(settings), "--eval_interval=0", *flags
    with start_python(*command, cwd=tmp_path) as process:
        while not list(tmp_path.glob("hung-*")):
            assert process.poll() is None, process.communicate()
            time.sleep(0.1)
        workers = psutil.Process(process.pid).children()
        process.send_signal(stop)
        assert "Waiting for the simulator" in process.stderr.readline()
        process.send_signal(stop)
        assert process.wait() == 128 + stop
        assert "Traceback" not in process.stderr.read()
    assert not psutil.wait_procs(workers, timeout=5)[1]


@pytest.mark.long
def test_a_program_that_leaves_its_collector_open_still_ends(tmp_path):
    script = "import tfrl; kept = tfrl.Collector('CartPole-v1', subprocess_envs=True); print(1)"
    assert run_python("-c", script, cwd=tmp_path)[0] == "1\n"


@pytest.mark.parametrize("fault", ["reward", pytest.param("observation", marks=pytest.mark.long)])
def test_a_simulators_nan_is_saved_and_the_advice_gets_past_it(train, fault):
    class Unlucky(Follow):
        """Fails in the same state each time, as a seeded simulator does."""

        unlucky = None

        def step(self, action):
            Unlucky.unlucky = self.offset if self.steps == 14 and not self.unlucky else self.unlucky
            self.fault, self.fault_step = fault, (self.steps + 1) * (self.offset == self.unlucky)
            return super().step(action)

    settings = {"run_name": "run", "eval_interval": 0, "max_timesteps": 20, "eval_max_steps": 5}
    for _ in range(2):
        with pytest.raises(tfrl.NumericalError, match=r"(?s)Saved at step 14\..*--noreplay_open"):
            train(Unlucky, IDLE, **settings)
    assert train(Unlucky, IDLE, replay_open_episode=False, **settings).summary["finished"]


def test_a_run_stays_in_its_folder_when_the_working_folder_changes(train, tmp_path, monkeypatch):
    def at_home():
        os.chdir(tmp_path / "model")
        return Follow()

    (tmp_path / "model").mkdir()
    monkeypatch.chdir(tmp_path)
    with train(at_home, IDLE, live=True, save_dir="runs", run_name="run") as trainer:
        trainer.learn(5)
        os.chdir(tmp_path.parent)
    assert trainer.directory == tmp_path / "runs/run"
    assert tfrl.load_policy(trainer.directory).step == 5
