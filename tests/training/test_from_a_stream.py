"""`brisk` on one plant's log: its limits, its switches, its history, and going on online."""

import shutil

import gymnasium
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from gymnasium import spaces

import tfrl
from binaries import export, report
from tests.streams import NOISE, READING, stream, true_gain, usual
from tfrl.datasets.action_spaces import with_switches
from tfrl.errors import DatasetError, UsageError
from tfrl.runs.checkpoints import last_variables
from tfrl.runs.folder import stored_settings
from tfrl.wrappers.action_columns import ActionColumns
from tfrl.wrappers.pipeline import Pipeline

MIXED = READING | {"action_columns": "feed,fan"}
SMALL = {"hidden_sizes": "32,32", "quiet": True, "seed": 0}
ROWS = {"level": np.linspace(4.85, 5.15, 7), "price": np.linspace(-1, 1, 7)}


def departures(feeds, levels=ROWS["level"]):
    return (np.ravel(feeds) - usual(levels)) / NOISE


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stream")
    log = pd.DataFrame(stream(7_000, offset=50_000, fan=["off", "on"]))
    log.rename(columns={"feed": "Feed (kg/h)"}).to_csv(folder / "log.csv", index=False)
    settings = SMALL | READING | {"action_columns": "Feed (kg/h),fan", "holdout_share": 0.3}
    with tfrl.Trainer.offline(folder / "log.csv", save_dir=folder, **settings) as trainer:
        trainer.learn(400)
        trainer.save()
        shutil.copytree(trainer.directory, folder / "halfway")
        trainer.learn()
    return trainer.directory


@pytest.mark.long
def test_the_default_agent_gains_within_two_deviations_and_its_gain_is_certified(run):
    policy = tfrl.load_policy(run)
    answers = policy.batch(ROWS)
    assert stored_settings(run)["agent"] == "brisk" and set(answers["fan"]) == {"off"}
    assert (
        1.4
        < departures(answers["Feed (kg/h)"]).min()
        <= departures(answers["Feed (kg/h)"]).max()
        < 2.3
    )
    far = policy({"level": 6.5, "price": 0})  # where the log has never been
    assert (far["Feed (kg/h)"], far["fan"]) == (pytest.approx(usual(6.5), abs=6), "off")
    assert policy.values({"level": 5, "price": 0}, far) == pytest.approx(5.008e6, rel=1e-3)

    found = tfrl.estimate(run, run.parent / "log.csv")
    assert found.verdict == "better" and "held-out blocks of time" in found.basis()
    assert found.gain_per_step == pytest.approx(true_gain(2 * NOISE) + 3.2, rel=0.25)
    report.main(["report", f"--save_dir={run}", f"--output={run.parent}/report"])
    page = (run.parent / "report/decision.html").read_text()
    assert "later half differs" in page and "fan=off" in page and "a step (" in page


@pytest.mark.long
def test_an_export_answers_by_column_name(run, tmp_path):
    for form in "onnx", "tflite", "saved_model":
        export.main(
            ["export", f"--run_dir={run}", f"--format={form}", f"--output={tmp_path / form}"]
        )
    session = onnxruntime.InferenceSession(tmp_path / "onnx")
    feed, fan = session.run(["Feed (kg/h)", "fan"], {k: np.float32(x) for k, x in ROWS.items()})
    answers = tfrl.load_policy(run).batch(ROWS)
    assert feed == pytest.approx(answers["Feed (kg/h)"], abs=0.01) and [*fan] == [*answers["fan"]]


@pytest.mark.long
def test_a_run_resumes_exactly_and_goes_on_in_a_plants_own_loop(run, tmp_path):
    folder = shutil.copytree(run.parent / "halfway", tmp_path / run.name)
    tfrl.train_offline(config=folder / "config.toml")
    np.testing.assert_equal(last_variables(folder), last_variables(run))

    policy, level, moves = tfrl.load_policy(run), 5.0, []
    spaces_ = policy.observation_space, policy.action_space
    with tfrl.Trainer.interactive(*spaces_, init_from=run, save_dir=None, quiet=True) as trainer:
        for _ in range(30):
            action = trainer.ask(np.float32([level, 0]))
            moves.append(departures(action["Feed (kg/h)"], level))
            level = 5 + 0.5 * (level - 5) + 0.01 * (action["Feed (kg/h)"] - 500)
            trainer.tell(np.float32([level, 0]), 50_075, False, False, {})
    assert action["fan"] in ("on", "off") and np.mean(moves) > 0.3 and np.abs(moves).max() < 2.5


class Tank(gymnasium.Env):
    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Dict(feed=spaces.Box(0, 1_000, (1,)), fan=spaces.Discrete(2))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.float32([5, 0]), {}

    def step(self, action):
        level = 5 + 0.01 * (action["feed"][0] - 500)
        return np.float32([level, 0]), 20 * level - 0.05 * action["feed"][0], False, False, {}


@pytest.mark.parametrize("bounds", [(0, 1_000), ((0, 0), (1_000, 1))])
def test_a_switch_beside_a_set_point_stays_a_switch_whatever_bounds_are_declared(bounds):
    settings = SMALL | MIXED | {"action_low": bounds[0], "action_high": bounds[1], "save_dir": None}
    with tfrl.Trainer.offline(stream(300, fan=[0, 1]), **settings) as trainer:
        answers = trainer.policy.batch(ROWS)
    assert trainer.policy.action_space == Tank.action_space
    assert set(answers[:, 1]) <= {0, 1} and abs(departures(answers[:, 0])).max() < 1


@pytest.mark.long
def test_it_goes_on_online_with_limits_that_widen(tmp_path):
    settings = SMALL | {"save_dir": tmp_path, "max_episode_steps": 20, "eval_episodes": 1}
    first = tfrl.train_offline(stream(600, fan=[0, 1]), env_name=Tank, **MIXED, **settings)
    second = tfrl.train_online(
        Tank, init_from=first.directory, max_timesteps=4_000, update_boost=2, **settings
    )
    before, after = (tfrl.load_policy(x.directory)([5, 0])["feed"][0] for x in (first, second))
    # So short a log does not show which way to move here.
    assert abs(before - 500) < 2 * NOISE and after > 500 + 2.3 * NOISE


def test_without_noise_in_the_log_the_policy_is_the_practice():
    with tfrl.Trainer.offline(
        log := stream(400, noise=0), save_dir=None, **READING, **SMALL
    ) as trainer:
        trainer.learn(20)
        feeds = trainer.policy.batch({name: log[name] for name in ROWS})
    assert feeds[:, 0] == pytest.approx(log["feed"], abs=0.01)


@pytest.mark.long
def test_a_delayed_cost_of_a_discrete_action_is_learned():
    """An action earns 1 at once, and costs 3 four steps later. No column shows that."""
    generator = np.random.default_rng(0)
    action = 1 * (generator.random((200, 40)) < 0.4)
    reward = (
        action - 3 * np.pad(action, [(0, 0), (4, 0)])[:, :-4] + generator.normal(size=(200, 40))
    )
    log = {"episode": np.arange(200).repeat(40), "obs": generator.normal(size=8_000)}
    log |= {"action": action.ravel(), "reward": reward.ravel()}
    shares = []
    for history in "auto", "off":
        settings = SMALL | {"history": history, "max_timesteps": 3_000, "discount": 0.9}
        with tfrl.Trainer.offline(pd.DataFrame(log), save_dir=None, **settings) as trainer:
            trainer.learn()
        shares.append(trainer.policy.batch(pd.DataFrame(log)[:400]).mean())
    assert shares[0] < 0.1 and shares[1] > 0.9


def test_mistakes_are_refused(train, tmp_path):
    log, settings = stream(200, fan=[0, 1]), {"save_dir": None, "quiet": True}
    with pytest.raises(DatasetError, match="Use --agent=brisk"):
        tfrl.Trainer.offline(log, agent="td3_bc", **MIXED, **settings)
    with pytest.raises(DatasetError, match="no rewards"):
        tfrl.Trainer.offline({"obs": log["level"], "action": log["feed"]}, **settings)
    with pytest.raises(UsageError, match="burst_timesteps has no effect offline"):
        tfrl.Trainer.offline(log, burst_timesteps=1, **READING, **settings)
    with pytest.raises(UsageError, match="applies to no others"):
        train(agent="brisk", max_deviations=1)
    online = train(agent="brisk", max_timesteps=4, start_training_timesteps=100).directory
    with pytest.raises(UsageError, match="cannot go on from a run that began online"):
        tfrl.Trainer.offline(log, init_from=online, **settings)


def test_declared_bounds_make_a_quantity_of_a_stage():
    log = stream(200) | {"fan": np.arange(200) % 5 + 20}
    inferred = with_switches(tfrl.load_dataset(log, **MIXED)).action_space
    assert inferred["fan"] == spaces.Discrete(5, start=20)
    declared = with_switches(tfrl.load_dataset(log, **MIXED, action_low=0, action_high=999))
    assert declared.action_space == spaces.Box(0, 999, (2,))


def test_set_points_in_another_order_are_not_swapped_in_silence():
    box, seen = spaces.Box(0, 100, (1,)), Tank.observation_space
    logged = Pipeline(seen, ActionColumns([("steam", box), ("feed", box)], {}))
    with pytest.raises(UsageError, match="another order"):
        logged.check_matches(Pipeline(seen, spaces.Dict([("feed", box), ("steam", box)])))
