import pytest

from tfrl import UsageError
from tfrl.agents.catalogue import find_agent
from tfrl.config.settings import read_toml
from tfrl.training.resolution import _PRESETS, OFFLINE, ONLINE, resolve


def settings(file=None, **given):
    return resolve(ONLINE, given, file)


def test_algaedices_flags_keep_their_defaults():
    original = {
        "seed": 42,
        "sample_batch_size": 256,
        "actor_update_freq": 2,
        "discount": 0.99,
        "critic_lr": 1e-3,
        "actor_lr": 1e-3,
        "algae_alpha": 0.01,
        "use_dqn": True,
        "use_init_states": True,
        "tau": 0.005,
        "num_updates_per_env_step": 1,
        "f_exponent": 1.5,
        "max_timesteps": 500_000,
        "num_random_actions": 10_000,
        "start_training_timesteps": 1_000,
        "log_interval": 1_000,
        "eval_interval": 5_000,
        "target_entropy": None,
        "num_stack_frames": 1,
    }
    assert original.items() <= settings(env_name="HalfCheetah-v4").values.items()


def test_defaults_then_preset_then_file_then_flags(tmp_path):
    file = tmp_path / "mine.toml"
    text = 'agent = "td3"\r\nenv_name = "Pendulum-v1"\r\n\r\nactor_lr = 0.5\r\ncritic_lr = 0.5\r\n'
    file.write_text(text, encoding="utf-8-sig")  # as Notepad saves it
    values = settings(file, critic_lr="0.25").values
    assert [values[k] for k in ("tau", "discount", "actor_lr", "critic_lr")] == [
        0.005,
        0.98,
        0.5,
        0.25,
    ]


def test_stored_settings_come_back_the_same(tmp_path):
    kwargs = {"a": None, "b": [1.5, {"c": 'quo"te'}]}
    first = settings(env_name="Pendulum-v1", env_kwargs=kwargs, hidden_sizes=[3], run_name="none")
    (tmp_path / "config.toml").write_text(first.to_toml())
    assert settings(tmp_path / "config.toml").values == first.values


def test_brisk_has_one_set_of_settings():
    assert not (_PRESETS / "brisk.toml").exists()


@pytest.mark.parametrize("agent", [path.stem for path in sorted(_PRESETS.glob("*.toml"))])
def test_every_preset_holds_only_valid_changes(agent):
    mode = ONLINE if "online" in find_agent(agent).modes else OFFLINE
    defaults = resolve(mode, {"agent": agent}, None).values
    for table in read_toml(_PRESETS / f"{agent}.toml").values():
        values = resolve(mode, {"agent": agent} | table, None).values
        assert [name for name in table if values[name] == defaults[name]] == []


def test_only_changes_to_learning_change_the_name():
    def name(**given):
        return settings(agent="sac", env_name="Pendulum-v1", **given).default_run_name()

    assert name(seed=3) == "sac-Pendulum-v1-seed3"
    assert name() == name(max_timesteps=7, eval_interval=1, hidden_sizes="64,64", actor_lr="1e-3")
    assert len({name(), name(actor_lr=0.1), name(actor_lr=0.2), name(num_envs=2)}) == 4
    assert name(env_kwargs='{"a": 1, "b": 2}') == name(env_kwargs={"b": 2, "a": 1})


def test_an_id_stays_one_folders_name():
    assert settings(env_name="m:../a/B-v0").default_run_name() == "brisk-m_.._a_B-v0-seed42"


def test_numbers_are_read_as_people_write_them():
    values = settings(max_timesteps="1e6", log_interval="2_000", hidden_sizes="[4, 5]").values
    assert (values["max_timesteps"], values["log_interval"]) == (1_000_000, 2_000)
    assert values["hidden_sizes"] == (4, 5)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"agent": "SAC"}, "Did you mean sac"),
        ({"agent": "nowhere:Agent"}, "Cannot import"),
        ({"agent": "tests.toys:Counter"}, "not a subclass"),
        ({"agent": "tfrl.agents:Agent"}, "must define"),
        ({"dicount": 0.9}, "Did you mean discount"),
        ({"discount": 1.5}, "at most 1"),
        ({"discount": "nan"}, "finite number"),
        ({"f_exponent": 1}, "above 1"),
        ({"actor_lr": 0}, "above 0"),
        ({"seed": -1}, "at least 0"),
        ({"max_timesteps": 2.5}, "whole number"),
        ({"max_timesteps": True}, "whole number"),
        ({"hidden_sizes": "256,0"}, "at least 1"),
        ({"hidden_sizes": 25.6}, "such as 256,256"),
        ({"use_dqn": "maybe"}, "true or false"),
        ({"replay": "tf-agents"}, "Did you mean tf_agents"),
        ({"env_kwargs": "{g: 1}"}, "JSON object"),
        ({"env_kwargs": "[1]"}, "JSON object"),
    ],
)
def test_a_bad_value_is_refused(given, message):
    with pytest.raises(UsageError, match=message):
        settings(**given)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Cannot read"),
        (b"discount: 0.9", "not TOML.*line 1"),
        (bytes(range(256)), "not TOML"),
        (b"Discount = 0.9", "mine.toml.*Did you mean discount"),
        (b"discount = 2", "mine.toml.*at most 1"),
    ],
)
def test_a_broken_file_is_refused(tmp_path, content, message):
    if content:
        (tmp_path / "mine.toml").write_bytes(content)
    with pytest.raises(UsageError, match=message):
        settings(tmp_path / "mine.toml")


def test_offline_presets_go_by_the_d4rl_name_in_either_flag():
    for key in ("env_name", "dataset"):
        values = resolve(OFFLINE, {"agent": "rebrac", key: "hopper-medium-replay-v2"}, None).values
        assert (values["bc_weight"], values["critic_bc_weight"]) == (0.05, 0.5)


def test_algae_clones_only_offline():
    assert settings(agent="algae").values["bc_weight"] == 0
    assert resolve(OFFLINE, {"agent": "algae"}, None).values["bc_weight"] > 0


def test_a_run_with_a_schedule_extends_only_where_its_length_is_given():
    def name(**given):
        return resolve(OFFLINE, {"agent": "iql"} | given, None).default_run_name()

    assert name(max_timesteps=10) != name(max_timesteps=20)
    assert name(max_timesteps=10) == name(max_timesteps=20, schedule_timesteps=10)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_is_read_as_windows_editors_save_it(tmp_path, encoding):
    text = '# Größe in °C\r\nrun_name = "Kühler-€"\r\ndiscount = 0.9\r\n'
    (tmp_path / "mine.toml").write_bytes(text.encode(encoding))
    values = settings(tmp_path / "mine.toml").values
    assert (values["run_name"], values["discount"]) == ("Kühler-€", 0.9)


@pytest.mark.parametrize("name", ["H₂O", "CO₂", "m³/h,Δp,η", "温度", "Größe"])
def test_utf_8_is_never_taken_for_another_encoding(name, tmp_path):
    (tmp_path / "own.toml").write_text(f'observation_columns = "{name}"', "utf-8")
    assert read_toml(tmp_path / "own.toml") == {"observation_columns": name}
