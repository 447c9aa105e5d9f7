"""Exported policies, played in a process that cannot import tfrl."""

import json
import zipfile

import gymnasium
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import tfrl
from binaries import export
from tests.agents.cases import ONLINE, TASKS, kind_and_settings
from tests.helpers import run_python, weights
from tests.toys import match_log
from tfrl.agents.catalogue import AGENTS
from tfrl.commands.export import export_policy
from tfrl.commands.policy_flags import ExportConfig
from tfrl.envs.factory import EnvConfig, make_env
from tfrl.policies.export import converters as converting
from tfrl.policies.export.by_columns import input_names
from tfrl.wrappers.spaces import leaves

PLAYER = """
import json, pathlib, sys
sys.modules["tfrl"] = None
import numpy as np, tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

def play(call, steps, state):
    for step in steps:
        outputs = call(**step, **state)
        outputs = dict(outputs) if isinstance(outputs, dict) else {"action": outputs}
        state = {"state": outputs.pop("state")} if state else {}
        yield np.hstack([np.ravel(outputs[name]) for name in sorted(outputs)]).tolist()

for folder in sorted(pathlib.Path("exports").iterdir()):
    steps = json.loads((folder / "steps.json").read_text())
    steps = [{name: np.float32([value]) for name, value in step.items()} for step in steps]
    model = tf.saved_model.load(str(folder / "saved_model"))
    serve = model.signatures["serving_default"]
    memory = serve.structured_input_signature[1].get("state")
    state = {"state": np.zeros([1, memory.shape[1]], np.float32)} if memory else {}
    lite = Interpreter(str(folder / "tflite")).get_signature_runner()
    calls = {"call": lambda observations, **more: model(observations, **more), "lite": lite}
    calls["serve"] = lambda **inputs: serve(**{k: tf.constant(v) for k, v in inputs.items()})
    played = {name: list(play(call, steps, state)) for name, call in calls.items()}
    (folder / "played.json").write_text(json.dumps(played))
"""
ONNX_PLAYER = """
import json, pathlib, sys
sys.modules["tfrl"] = sys.modules["tensorflow"] = None
import numpy as np, onnxruntime

for folder in sorted(pathlib.Path("exports").iterdir()):
    session, actions = onnxruntime.InferenceSession(folder / "onnx"), []
    memory = [each.shape[1] for each in session.get_inputs() if each.name == "state"]
    state = {"state": np.zeros([1, *memory], np.float32)} if memory else {}
    for step in json.loads((folder / "steps.json").read_text()):
        played = session.run(None, {k: np.float32([v]) for k, v in step.items()} | state)
        outputs = dict(zip([each.name for each in session.get_outputs()], played))
        state = {"state": outputs.pop("next_state")} if state else {}
        actions.append(np.hstack([np.ravel(outputs[name]) for name in sorted(outputs)]).tolist())
    played = json.loads((folder / "played.json").read_text())
    (folder / "played.json").write_text(json.dumps(played | {"onnx": actions}))
"""
FAR = {"env_kwargs": {"centre": 100.0}, "normalize_observations": True}
SPECIAL = {
    "sac": FAR | {"num_stack_frames": 3, "time_feature": True},
    "algae": FAR,
    "brisk": {"kind": "hybrid", "history": "on", "history_length": 3},
    "dqn": {"normalize_observations": True},
    "ddpg": {"noise_type": "ou"},
    "ppo": {"kind": "multi_discrete", "recurrent": True, "sequence_length": 4},
    "a2c": {"env": "Spot-v0", "env_kwargs": {"state": True}, "num_stack_frames": 2},
    "c51": {"env": "Follow-v0", "env_kwargs": {}, "action_bins": 3},
    "lenient_dqn": {"env": "tfrl/CMOTP-v0", "env_kwargs": {}},
}


def raw_numbers(value, space):
    for path, _ in leaves(space):
        part = value
        for key in path:
            part = part[key]
        yield from np.ravel(part).tolist()


def episode(directory, env):
    """The trainer's inputs and actions, as an export takes and gives them."""
    policy, (observation, info) = tfrl.load_policy(directory), env.reset(seed=0)
    for _ in range(6):
        action = policy(observation, info.get("action_mask"))
        numbers = list(raw_numbers(observation, env.observation_space))
        shape = env.observation_space.shape
        step = {"observations": np.reshape(numbers, -1 if shape is None else shape).tolist()}
        if "action_mask" in info:
            step["action_mask"] = np.hstack(info["action_mask"]).tolist()
        yield step, list(raw_numbers(action, env.action_space))
        observation, *_, info = env.step(action)


@pytest.mark.long
@pytest.mark.parametrize("half", [0, 1])
def test_every_agent_acts_as_in_the_trainer(train, train_offline, tmp_path, half):
    expected, brief = {}, {"max_timesteps": 16, "eval_interval": 0, "eval_episodes": 1}
    for name in list(AGENTS)[half::2]:
        kind, settings = kind_and_settings(name, SPECIAL.get(name, {}))
        settings = TASKS[kind] | settings | brief
        env_name = settings.pop("env")
        if name in ONLINE:
            run = train(env_name, name, **settings)
        else:
            log = [match_log()] if kind == "discrete" else []
            run = train_offline(*log, agent=name, env_name=env_name, **settings)
        folder = tmp_path / "exports" / name
        for form in ("saved_model", "tflite", "onnx"):
            config = ExportConfig(
                run_dir=str(run.directory), format=form, output=str(folder / form)
            )
            signature = export_policy(config)
        assert ("state" in signature["inputs"]) == (name in ("sac", "ppo", "a2c", "brisk"))
        env = make_env(env_name, EnvConfig(env_kwargs=settings.get("env_kwargs", {})))
        steps, expected[folder] = zip(*episode(run.directory, env), strict=True)
        (folder / "steps.json").write_text(json.dumps(steps))
    run_python("-c", PLAYER, cwd=tmp_path)
    run_python("-c", ONNX_PLAYER, cwd=tmp_path)
    for folder, actions in expected.items():
        for form, played in json.loads((folder / "played.json").read_text()).items():
            np.testing.assert_allclose(played, actions, 0, 1e-5, err_msg=f"{folder.name}, {form}")


def test_the_command_tells_the_signature_and_overwrites_nothing(train, tmp_path, capsys):
    run = train(lambda: gymnasium.make("Pendulum-v1"), "td3", max_timesteps=1, eval_episodes=1)
    command = ["export", f"--run_dir={run.directory}", f"--output={tmp_path / 'policy'}"]
    export.main(command)
    assert "observations: float32 [batch, 3]" in capsys.readouterr().out
    batch, policy = np.float32([[1, 0, 0], [0, 1, 5]]), tfrl.load_policy(run.directory)
    actions = tf.saved_model.load(str(tmp_path / "policy"))(batch)
    np.testing.assert_allclose(actions, [policy(row) for row in batch], atol=1e-5)
    with pytest.raises(tfrl.UsageError, match="where nothing is yet"):
        export.main(command)


def test_bfloat16_keeps_float32_weights_and_tflite_refuses_it(train, tmp_path):
    runs = [train(agent="td3", hidden_sizes="128,8", bfloat16=on) for on in (False, True)]
    exact, rounded = (tfrl.load_policy(run.directory)([0.5]) for run in runs)
    assert 0 < abs(exact - rounded).max() < 0.05
    assert [*map(len, weights(runs[0].directory).values())] == [
        *map(len, weights(runs[1].directory).values())
    ]
    config = ExportConfig(run_dir=str(runs[1].directory), format="tflite", output=f"{tmp_path}/a")
    with pytest.raises(tfrl.UsageError, match="TFLite cannot hold this policy"):
        export_policy(config)


def test_a_tflite_file_that_acts_otherwise_is_refused(train, tmp_path, monkeypatch):
    def export(seed):
        run = train(agent="td3", seed=seed, max_timesteps=1, eval_episodes=1)
        output = f"{tmp_path}/{seed}.tflite"
        export_policy(ExportConfig(run_dir=str(run.directory), format="tflite", output=output))

    export(0)
    monkeypatch.setattr(
        converting, "_convert_to_tflite", lambda _: (tmp_path / "0.tflite").read_bytes()
    )
    with pytest.raises(tfrl.UsageError, match="it computes another action"):
        export(1)
    assert not (tmp_path / "1.tflite").exists()


def exported(run, form, path):
    """A function that plays the export, and the description that it holds."""
    export.main(["export", f"--run_dir={run.directory}", f"--format={form}", f"--output={path}"])
    if form == "saved_model":
        serve = tf.saved_model.load(str(path)).signatures["serving_default"]
        description = json.loads((path / "assets.extra/description.json").read_text())
        return lambda **x: serve(**{k: tf.constant(v) for k, v in x.items()}), description
    if form == "tflite":
        description = json.loads(zipfile.Path(path, "description.json").read_text())
        return Interpreter(str(path)).get_signature_runner(), description
    import onnxruntime  # after the export, which has turned its usage reporting off

    session = onnxruntime.InferenceSession(path)
    names = [each.name.removeprefix("next_") for each in session.get_outputs()]
    description = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    return lambda **x: dict(zip(names, session.run(None, x), strict=True)), description


FORMATS = ["saved_model", *(pytest.param(x, marks=pytest.mark.long) for x in ("tflite", "onnx"))]


@pytest.mark.parametrize("form", FORMATS)
def test_a_row_that_the_policy_would_refuse_gets_an_invalid_action(train, tmp_path, form, capsys):
    parts = [("z", gymnasium.spaces.Box(-9, 9, (2,))), ("a", gymnasium.spaces.Discrete(3))]
    space = gymnasium.spaces.Dict([*parts, ("b", gymnasium.spaces.MultiBinary(1))])

    def make():
        env = gymnasium.make("Match-v0", mask="info", start=5)
        return gymnasium.wrappers.TransformObservation(
            env, lambda x: {"z": np.zeros(2), "a": x, "b": [0]}, space
        )

    run = train(make, "dqn", num_stack_frames=2, max_timesteps=1, eval_episodes=1)
    play, description = exported(run, form, tmp_path / "policy")
    assert description["parts"] == {"z": [0, 2], "a": [2, 3], "b": [3, 4]}
    assert "observations[:, 2:3] is 'a'" in capsys.readouterr().out
    rows = np.tile(np.float32([0.5, 2, 1, 1, *[0, 1, 0], *[0] * 7]), (12, 1))
    faults = [(0, np.nan), (1, np.inf), (0, -np.inf), (2, np.nan), (2, 3), (2, 0.5), (3, 2)]
    for row, (place, value) in enumerate([*faults, (3, 0.5), (4, np.nan), (5, 0), (9, np.nan)], 1):
        rows[row, place] = value
    names = "observations", "action_mask", "state"
    inputs = dict(zip(names, map(np.copy, np.split(rows, [4, 7], axis=1)), strict=True))
    outputs = play(**inputs)
    assert np.array(outputs["action"]).tolist() == [6] + [4] * 11
    np.testing.assert_array_equal(outputs["state"][1:], inputs["state"][1:])
    if form == "saved_model":
        model = tf.saved_model.load(str(tmp_path / "policy"))
        assert model(**inputs)["action"][0] == 6
        for name in names[1:]:
            with pytest.raises(ValueError, match=name):
                model(**{k: v for k, v in inputs.items() if k != name})


@pytest.mark.parametrize("form", FORMATS)
def test_each_input_is_its_own_column_and_nan_gives_nan(train_offline, tmp_path, form, capsys):
    names = ["Cost ($)", "cost", "温度", "湿度"]
    numbers = np.random.default_rng(0).normal(size=(40, 6)).astype(np.float32)
    log = pd.DataFrame(numbers, columns=[*names, "action", "reward"])
    reading = {"observation_columns": ",".join(names), "max_episode_steps": 1}
    run = train_offline(log, "bc", max_timesteps=1, **reading)
    play, description = exported(run, form, tmp_path / "policy")
    printed, columns = capsys.readouterr().out, description["columns"]
    assert (columns["cost"], list(columns.values())) == ("cost", names)
    assert all(f"{k}: float32 [batch]  column {v!r}" in printed for k, v in columns.items())
    expected = tfrl.load_policy(run.directory).batch(log)
    log.loc[0, "cost"], log.loc[1, "温度"], expected[:2] = np.nan, np.inf, np.nan
    found = play(**{name: log[column].to_numpy().copy() for name, column in columns.items()})
    np.testing.assert_allclose(found["action"], expected, atol=1e-5)


def test_no_column_takes_the_name_that_is_anothers_by_right():
    columns = ["state", "state_", "A b", "a-b", "A_B", "x__y", "x y", "Цена 1", "column_1", "in"]
    names = ["state__", "state_", "a_b_", "a_b__", "a_b", "x__y", "x_y", "column_1_", "column_1"]
    assert input_names(columns) == [*names, "in_"]
