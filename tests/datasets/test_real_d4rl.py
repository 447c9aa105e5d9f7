"""The d4rl package as an oracle and as a source."""

import os
import types

import numpy as np
import pytest

from tfrl import load_dataset
from tfrl.datasets.readers.d4rl import BASE_URL, CATALOGUE

pytestmark = pytest.mark.skipif(
    "TFRL_TEST_LEGACY" not in os.environ, reason="runs under `make test-legacy`"
)
FAMILIES = "halfcheetah hopper walker2d ant antmaze maze2d pen hammer door relocate kitchen"


@pytest.fixture
def d4rl(monkeypatch):
    monkeypatch.setenv("D4RL_SUPPRESS_IMPORT_ERROR", "1")
    import d4rl
    import d4rl.offline_env

    return d4rl


def test_names_addresses_and_reference_scores_agree(d4rl):
    theirs = {
        name: url
        for name, url in d4rl.infos.DATASET_URLS.items()
        if name.split("-")[0] in FAMILIES.split() and "-eval-" not in name
    }
    base = BASE_URL.replace("https:", "http:")  # d4rl downloads without TLS
    assert {name: base + entry.path for name, entry in CATALOGUE.items()} == theirs
    for name in CATALOGUE.keys() - {"ant-random-expert-v0"}:  # which has none there
        references = d4rl.infos.REF_MIN_SCORE[name], d4rl.infos.REF_MAX_SCORE[name]
        assert CATALOGUE[name].task.reference_scores == references


def test_transitions_agree_but_for_the_documented_differences(d4rl, real_data, monkeypatch):
    from gym.spaces import Box

    monkeypatch.setattr(d4rl.offline_env, "DATASET_PATH", str(real_data / "d4rl"))
    paths = sorted((real_data / "d4rl").glob("*.hdf5"))
    assert paths
    for path in paths:
        from_file = load_dataset(path)
        env = d4rl.offline_env.OfflineEnv(BASE_URL + path.name, 9.0, 1.0)
        env.observation_space = Box(-np.inf, np.inf, from_file.observations.shape[1:])
        env.action_space = Box(-1, 1, from_file.actions.shape[1:])
        ours, theirs = load_dataset(env), d4rl.qlearning_dataset(env)
        assert (ours.digest(), ours.task.reference_scores) == (from_file.digest(), (1, 9))
        assert ours.action_space_declared

        # d4rl also drops timeouts whose next observation is stored, and a terminal last row.
        timeouts = env.get_dataset()["timeouts"].astype(bool)
        shared = ~timeouts[ours.rows] & (ours.rows < len(timeouts) - 1)
        for field in ("observations", "actions", "rewards", "terminals"):
            np.testing.assert_array_equal(getattr(ours, field)[shared], theirs[field])
        going_on = ~theirs["terminals"]
        np.testing.assert_array_equal(
            ours.next_observations[shared][going_on], theirs["next_observations"][going_on]
        )

    env.spec = types.SimpleNamespace(id="walker2d-medium-v2")  # as gym.make sets it
    assert load_dataset(env).task.env_name == "Walker2d-v4"
