import contextlib
import gc
import os

# The kernels and threads of a sweep's runs, as the suite too runs a process a core.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
os.environ.setdefault("TF_NUM_INTEROP_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from pathlib import Path
from unittest import mock

import hypothesis
import numpy as np
import pytest

import tfrl
from tfrl.agents.catalogue import find_agent
from tfrl.runtime.notices import hidden_notices

# Or pytest would print TensorFlow's opening notices after the result.
with mock.patch.dict(os.environ, TF_CPP_MIN_LOG_LEVEL="3"), hidden_notices():
    from tests import toys
    from tests.helpers import TINY, TINY_ON_POLICY

hypothesis.settings.register_profile("tfrl", deadline=None, derandomize=True, max_examples=25)
hypothesis.settings.load_profile("tfrl")


def pytest_runtest_setup():
    # Each run collects garbage, and would walk TensorFlow's modules and all earlier graphs for it.
    gc.collect()
    gc.freeze()


@pytest.fixture
def train(tmp_path):
    """`tfrl.train_online`, or if `live` a trainer, with tiny settings, in `tmp_path / "runs"`."""

    def train(env="Follow-v0", agent="tests.toys:Probe", live=False, **settings):
        tiny = TINY_ON_POLICY if find_agent(agent).on_policy else TINY
        # XLA takes seconds to compile, so only the tests that ask for it use it.
        defaults = tiny | {"save_dir": tmp_path / "runs", "xla": False}
        if agent == "brisk":  # whose own would leave a tiny run two updates
            defaults |= {"num_envs": 4, "num_updates_per_env_step": 0.25}
        return (tfrl.Trainer.online if live else tfrl.train_online)(
            env, agent=agent, **(defaults | settings)
        )

    return train


@pytest.fixture
def train_offline(tmp_path):
    """Likewise `tfrl.train_offline`, by default on a file of `follow_log`."""
    np.savez(tmp_path / "follow.npz", **toys.follow_log())

    def train(dataset=tmp_path / "follow.npz", agent="td3_bc", live=False, **settings):
        defaults = TINY | {"save_dir": tmp_path / "runs", "replay_capacity": None}
        return (tfrl.Trainer.offline if live else tfrl.train_offline)(
            dataset, agent=agent, **(defaults | settings)
        )

    return train


@pytest.fixture
def trainer(train):
    """Opens trainers, by default of `sac`, and closes them in the end."""
    with contextlib.ExitStack() as closing:
        yield lambda env="Follow-v0", agent="sac", **settings: closing.enter_context(
            train(env, agent, live=True, **settings)
        )


@pytest.fixture
def real_data():
    if "TFRL_REAL_DATA" not in os.environ:
        pytest.skip("TFRL_REAL_DATA does not name the folder of real data sets")
    return Path(os.environ["TFRL_REAL_DATA"]).absolute()


@pytest.fixture(autouse=True)
def private_caches(tmp_path_factory, monkeypatch):
    """No test sees the user's data sets, or can download one."""
    caches = tmp_path_factory.mktemp("caches")
    monkeypatch.setenv("D4RL_DATASET_DIR", str(caches / "d4rl"))
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(caches / "minari"))
    monkeypatch.setenv("TFRL_D4RL_URL", "nowhere://")
    monkeypatch.setenv("MINARI_REMOTE", "nowhere://")
