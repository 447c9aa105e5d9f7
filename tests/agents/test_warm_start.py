"""A setting that lives in a variable wins over the offline run's value of that variable."""

import numpy as np
import pytest

from tests.helpers import loop_state
from tfrl.runs.folder import stored_settings
from tfrl.training import resolution

LOG_TEMPERATURE = "agent/temperature/log_value"


def test_the_temperature_in_force_is_the_one_in_config_toml(
    train, train_offline, tmp_path, monkeypatch
):
    offline = train_offline(agent="cql", env_name="Follow-v0", temperature_lr=0.1, max_timesteps=9)
    learned = loop_state(offline.directory)["variables"][LOG_TEMPERATURE]
    assert abs(learned) > 0.1

    def start(**given):
        with train(agent="sac", init_from=offline.directory, live=True, **given) as run:
            used = run.agent.temperature.log_value.numpy()
        assert np.exp(used) == pytest.approx(stored_settings(run.directory)["temperature"])
        return used

    assert start() == learned
    assert start(temperature=1.0) == 0  # which is also the default without init_from
    (tmp_path / "sac.toml").write_text("[Follow-v0]\ntemperature = 0.2\nlearn_temperature = false")
    monkeypatch.setattr(resolution, "_PRESETS", tmp_path)
    assert start(run_name="preset") == pytest.approx(np.log(0.2))


def test_scaling_by_bounds_replaces_the_stored_statistics(train, train_offline, caplog):
    offline = train_offline(env_name="Follow-v0", max_timesteps=1)
    scaling = {"normalize_observations": False, "scale_observations": True}
    run = train(agent="td3", init_from=offline.directory, max_timesteps=1, **scaling)
    variables = loop_state(run.directory)["variables"]
    assert [variables[f"observation_moments/{name}"] for name in ("mean", "variance")] == [0, 1]
    assert "on another scale" in caplog.text
