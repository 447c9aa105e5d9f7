"""What is too large is refused before any long work, against the memory that is allowed."""

import pytest

import tfrl
from tfrl.runtime import memory


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job/step", {"job/step/memory.max": "max", "job/memory.max": "1000"}),
        ("0::/elsewhere", {"memory.max": "1000"}),  # inside a container, only its own is mounted
        ("5:cpu:/\n4:memory:/job", {"memory/job/memory.limit_in_bytes": "1000"}),
    ],
)
def test_a_containers_limit_counts(tmp_path, monkeypatch, membership, files):
    for name, text in (files | {"own": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    assert memory.memory_limit() == 1000


@pytest.mark.parametrize(
    ("settings", "cure"),
    [
        ({"agent": "algae", "hidden_sizes": "30000,30000"}, "hidden_sizes"),
        ({"agent": "sac", "hidden_sizes": "9000,9000"}, "hidden_sizes"),
        ({"agent": "ppo", "recurrent": True, "recurrent_size": 30_000}, "recurrent_size"),
        ({"replay_capacity": 50_000_000}, "replay_capacity"),
        ({"agent": "a2c", "rollout_length": 10_000_000}, "rollout_length"),
    ],
)
def test_settings_past_the_limit_leave_no_folder(train, tmp_path, monkeypatch, settings, cure):
    monkeypatch.setattr(memory, "_process_limits", lambda: [10**9])
    with pytest.raises(tfrl.UsageError, match=f"Lower {cure}"):
        train(**settings)
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize("depth", [200, 2_000])
def test_deep_nesting_in_settings_is_refused(train, tmp_path, depth):
    with pytest.raises(tfrl.UsageError, match="env_kwargs is nested more than 100"):
        train(env_kwargs='{"a": ' + "[" * depth + "]" * depth + "}")
    (file := tmp_path / "deep.toml").write_text("env_kwargs.a = " + "[" * depth + "]" * depth)
    with pytest.raises(tfrl.UsageError, match=r"deep\.toml"):
        train(config=file)
