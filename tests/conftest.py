import os

# The commands' thread setting; the suite runs a process a core.
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
os.environ.setdefault("TF_NUM_INTEROP_THREADS", "2")

import hypothesis
import pytest

import tfrl
from tests import toys  # noqa: F401  (registers the toy environments)
from tests.helpers import TINY

hypothesis.settings.register_profile("tfrl", deadline=None, derandomize=True, max_examples=25)
hypothesis.settings.load_profile("tfrl")


@pytest.fixture
def train(tmp_path):
    """`tfrl.train_online` with tiny settings, saving under `tmp_path / "runs"`."""

    def train(env="Follow-v0", agent="tests.toys:Probe", **settings):
        defaults = TINY | {"save_dir": tmp_path / "runs"}
        return tfrl.train_online(env, agent=agent, **(defaults | settings))

    return train
