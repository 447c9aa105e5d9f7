"""From an export with labels and gaps to a policy, its exports and its page."""

import json

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import tfrl
from binaries import export, report, train_offline
from tests.helpers import run_python

NORTH = "<b>nörth</b>"
READING = {"observation_columns": "Region,level [m]", "action_columns": "dose"}
READING |= {"max_episode_steps": 1, "fill_missing": "previous", "propensity_column": "p"}
BATCH = {
    "Region": [NORTH, NORTH, "south", "south", ""],
    "level [m]": [1e-7, 9e-7, 9e-7, np.nan, 1e-7],
}
BEST = ["low", "high", "mid", "mid", "low"]
PLAYER = """
import json, sys
sys.modules["tfrl"] = sys.modules["tensorflow"] = None
import numpy as np, onnxruntime
session, batch = onnxruntime.InferenceSession("policy.onnx"), json.loads(sys.argv[1])
feed = {k: np.array(v, object if k == "Region" else np.float32) for k, v in batch.items()}
answers = [each.tolist() for each in session.run(["action", "unknown_category"], feed)]
labels = json.loads(session.get_modelmeta().custom_metadata_map["labels"])
open("played.json", "w").write(json.dumps([*answers, labels]))
"""


def table(count=1_500, seed=0):
    """The south needs mid. The north needs low, and high once its level passes 0.5 microns."""
    generator = np.random.default_rng(seed)
    north, level = generator.random(count) < 0.6, generator.uniform(0, 1e-6, count)
    dose = generator.choice(["low", "mid", "high"], count)
    best = np.where(north, np.where(level > 5e-7, "high", "low"), "mid")
    level[::50] = np.nan
    columns = {"Region": np.where(north, NORTH, "south"), "level [m]": level, "dose": dose}
    return pd.DataFrame(columns | {"p": 1 / 3, "reward": 1e6 + 1e4 * (dose == best)})


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    table().to_csv(folder / "log.csv", index=False)
    flags = READING | {"dataset": folder / "log.csv", "save_dir": folder / "runs"}
    flags |= {"max_timesteps": 500, "hidden_sizes": 16, "critic_lr": 0.02, "holdout_share": 0.3}
    for _ in range(2):  # with no --agent, the same command finds the same run
        train_offline.main(["train_offline", *(f"--{k}={v}" for k, v in flags.items())])
    [directory] = (folder / "runs").iterdir()
    assert directory.name.startswith("discrete_cql-log-")
    return directory


def test_a_row_goes_in_and_the_logs_label_comes_out(run):
    policy, row = tfrl.load_policy(run), {"region": NORTH.upper(), "level [m]": 9e-7, "other": 3}
    assert policy(row) == policy(pd.Series(row)) == "high"
    assert policy(row, ["low", "mid"]) != "high"
    assert (
        policy.values(row, "high") == policy.values(row)["high"] == pytest.approx(1.01e6, abs=2e3)
    )
    assert policy.probabilities(row) == {"high": 1, "low": 0, "mid": 0}
    for batch in BATCH, pd.DataFrame(BATCH), pd.DataFrame(BATCH).to_dict("records"):
        assert policy.batch(batch).tolist() == BEST
    for bad, message in [
        (row | {"region": "sout"}, "Region is 'sout', which .* never had. Did you mean south"),
        ({"region": "south"}, r"no column 'level \[m\]'"),
        (row | {"level [m]": "off"}, "'off' in the row, not a number"),
    ]:
        with pytest.raises(tfrl.UsageError, match=message):
            policy(bad)


def test_a_gap_takes_the_episodes_last_value(run):
    policy = tfrl.load_policy(run)
    for level, dose in (1e-7, "low"), (9e-7, "high"):
        policy({"Region": NORTH, "level [m]": level})
        assert policy({"Region": None, "level [m]": pd.NA}) == dose
    policy({"Region": "south", "level [m]": 0})
    policy.reset()
    assert policy({"Region": "", "level [m]": 1e-7}) == "low"  # in the commonest region


@pytest.mark.long
def test_every_export_takes_columns_gives_labels_and_names_what_is_unknown(run, tmp_path):
    for form in ("saved_model", "tflite", "onnx"):
        export.main(
            ["export", f"--run_dir={run}", f"--format={form}", f"--output={tmp_path}/policy.{form}"]
        )
    batch = {"Region": [*BATCH["Region"], "west"], "level [m]": [*BATCH["level [m]"], 0]}
    expected = [[*BEST, ""], [""] * 5 + ["Region"]]
    run_python("-c", PLAYER, json.dumps(batch), cwd=tmp_path)
    labels = {"Region": [NORTH, "south"], "action": ["high", "low", "mid"]}
    assert json.loads((tmp_path / "played.json").read_text()) == [*expected, labels]
    feed = {"region": np.char.encode(batch["Region"]), "level_m": np.float32(batch["level [m]"])}
    lite = Interpreter(str(tmp_path / "policy.tflite")).get_signature_runner()
    for played in lite(**feed), tf.saved_model.load(str(tmp_path / "policy.saved_model"))(feed):
        texts = [np.array(played[name]) for name in ("action", "unknown_category")]
        assert [[text.decode() for text in each] for each in texts] == expected


def test_another_log_is_read_in_the_policys_own_labels(run):
    other = table(seed=1)
    other = other[(other.Region == "south") & (other.dose != "high")].assign(p=0.5)
    found = tfrl.estimate(run, other)
    assert (found.value, found.verdict) == (pytest.approx(1.01e6), "better")
    with pytest.raises(tfrl.DatasetError, match="Region is 'west' in the data"):
        tfrl.estimate(run, other.assign(Region="west"))
    rule = tfrl.estimate(lambda row: "MID" if row["Region"] == "south" else "low", other, **READING)
    assert rule.value == pytest.approx(found.value)


def test_labels_are_not_guessed_for_an_environment(run, tmp_path):
    with pytest.raises(tfrl.DatasetError, match="which number stands for which label"):
        tfrl.train_offline(table(), env_name="CartPole-v1", save_dir=tmp_path, **READING)


def test_the_page_has_the_verdict_and_keeps_text_as_text(run, tmp_path):
    found = tfrl.estimate(run, run.parent.parent / "log.csv")
    report.main(["report", f"--save_dir={run}", f"--output={tmp_path}"])
    page = (tmp_path / "decision.html").read_text("utf-8")
    assert found.sentence.startswith("The policy is better")
    assert found.sentence in page
    assert "Where Region is south (" in page
    assert "chooses mid in 100% of steps" in page
    assert "gaps were filled" in page
    assert "&lt;b&gt;nörth" in page
    assert NORTH not in page


def test_plain_numbers_go_by_name_or_by_position(tmp_path):
    log = pd.DataFrame(
        np.random.default_rng(0).random((50, 3)), columns=["obs_a", "obs_b", "action"]
    )
    run = tfrl.train_offline(log, agent="bc", max_timesteps=1, hidden_sizes=4, save_dir=tmp_path)
    policy = tfrl.load_policy(run.directory)
    assert policy({"obs_b": 0.75, "obs_a": 0.25}) == policy([0.25, 0.75]) != policy([0.75, 0.25])
    with pytest.raises(tfrl.UsageError, match="obs_b is empty"):
        policy({"obs_b": None, "obs_a": 0.25})
    export.main(["export", f"--run_dir={run.directory}", f"--output={tmp_path}/policy"])
    served = tf.saved_model.load(str(tmp_path / "policy")).signatures
    assert list(served) == ["serving_default"]
    by_name = served["serving_default"](obs_a=tf.constant([0.25]), obs_b=tf.constant([0.75]))
    assert by_name["action"][0].numpy() == pytest.approx(policy([0.25, 0.75]), abs=1e-5)


@pytest.mark.parametrize("agent", ["cql", "iql"])
def test_masks_hold_in_values_and_in_actions(agent, tmp_path):
    """A first action of 1 pays 1, but rules out the second, which would pay 3."""
    first, second = np.random.default_rng(0).integers(2, size=(2, 300))
    second *= 1 - first
    actions = np.c_[first, second].ravel()
    log = {"obs": np.c_[0 * first, 1 + first].ravel(), "action": actions}
    log |= {"reward": np.c_[first, 3 * second].ravel(), "done": np.arange(600) % 2}
    log["action_mask"] = np.c_[np.ones(600), log["obs"] < 2]
    settings = {
        "hidden_sizes": 16,
        "critic_lr": 0.01,
        "tau": 0.2,
        "discount": 1,
        "max_timesteps": 400,
    }
    settings |= {"actor_lr": 0.02} if agent == "iql" else {}
    with tfrl.Trainer.offline(log, agent=agent, save_dir=None, **settings) as trainer:
        trainer.learn()
    assert [
        trainer.policy([0], [1, 1]),
        trainer.policy([1], [1, 1]),
        trainer.policy([1], [1, 0]),
    ] == [0, 1, 0]
    assert trainer.policy.values([0], 1) == pytest.approx(1, abs=0.2)
    assert "same episodes" in tfrl.estimate(trainer.policy, log).sentence


@pytest.mark.long
def test_a_constant_policy_is_reported_at_the_end_of_training(tmp_path, caplog):
    log = table(200)
    log["reward"] = 1.0 * (log.dose == "high")
    settings = {"hidden_sizes": 4, "sample_batch_size": 16, "max_timesteps": 5_000}
    tfrl.train_offline(log, save_dir=tmp_path, **READING, **settings)
    assert "The policy chooses high everywhere" in caplog.text


def test_an_estimate_is_of_the_policy_as_it_would_act(run):
    """With the fillings of its own log, and with legal actions that the other log never took."""
    other = table(seed=1).assign(Region=NORTH, action_mask="low|mid|high|max", p=0.5)
    other = other[other.dose != "high"]
    other["level [m]"] = np.where(np.arange(len(other)) % 2, 9e-7, np.nan)
    found, chosen = tfrl.estimate(run, other), tfrl.load_policy(run).batch(other)
    shares = {each["name"]: each["policy"] for each in found.details["actions"]}
    assert shares["high"] == pytest.approx(np.mean(chosen == "high"))
    assert (found.verdict, found.details["unsupported"]) == (
        "unclear",
        pytest.approx(shares["high"]),
    )


def test_starting_from_a_run_does_not_unlearn_its_episodes(tmp_path):
    settings = READING | {
        "save_dir": tmp_path,
        "max_timesteps": 1,
        "hidden_sizes": 4,
        "eager": True,
    }
    first = tfrl.train_offline(table(300), **settings)
    second = tfrl.train_offline(
        table(300), init_from=first.directory, holdout_share=0.3, **settings
    )
    assert "same episodes" in tfrl.estimate(second.directory, table(300)).sentence


@pytest.mark.parametrize(
    ("actions", "mask"), [(["a", "b"], "b|c"), ([0, 1], "1|1"), ([0, 1], [0, 1])]
)
def test_a_row_takes_a_mask_as_its_log_had_it(actions, mask):
    every = [1, 1] if isinstance(mask, list) else "|".join(map(str, actions))
    log = pd.DataFrame(
        {"obs": [0, 0, 0], "action": [*actions, actions[0]], "action_mask": [every] * 3}
    )
    with tfrl.Trainer.offline(
        log, agent="bc", save_dir=None, max_episode_steps=1, eager=True
    ) as run:
        assert run.policy.probabilities({"obs": 0, "action_mask": mask})[actions[0]] == 0
