"""Logs that break the estimators' assumptions, on which a plain estimate has the wrong sign."""

import numpy as np
import pytest

import tfrl
from benchmarks.verdicts import Shops, offers
from tfrl.datasets.holdout import split_episodes
from tfrl.eval.offline.residuals import spread_p_value

SEED = 0


def always(action):
    return lambda row: action


def columns(**arrays):
    """A log from arrays of shape [units, steps], with "unit" and "day"."""
    shape = arrays["action"].shape
    arrays |= dict(zip(["unit", "day"], np.indices(shape), strict=True))
    arrays.setdefault("obs", np.random.default_rng(1).normal(size=shape))
    return {name: np.broadcast_to(each, shape).ravel() for name, each in arrays.items()}


def estimate(log, **settings):
    return tfrl.estimate(always(1), log, **{"episode_column": "unit", "discount": 0.9} | settings)


@pytest.fixture
def generator():
    return np.random.default_rng(SEED)


@pytest.mark.parametrize(
    "process",
    [
        Shops("exactly 3 steps later", cost=40, shops=60),
        Shops("fading over 5 steps", cost=40, through="visitors", shops=100),
        Shops("exactly 3 steps later", cost=40, amounts=True, shops=60),
    ],
    ids=["dead time", "through the observation", "of an amount"],
)
def test_a_delayed_cost_is_taken_in(process):
    always = 0.7 if process.amounts else 1.0
    found = process.estimate(always, SEED)
    assert found.gain < 0
    assert found.gain_low < process.true_gain(always) < found.gain_high
    assert "Earlier steps predict what the row does not" in str(found)


def test_a_rule_that_avoids_a_delayed_cost_is_better():
    assert Shops("exactly 3 steps later", cost=40, shops=60).estimate(0.0, SEED).verdict == "better"


def test_a_cost_that_only_a_run_of_actions_brings_is_not_taken_for_linear(generator):
    action = 1 * (generator.random((50, 60)) < 0.3)
    recent = sum(np.pad(action, ((0, 0), (lag, 0)))[:, :60] for lag in range(1, 5))
    reward = action - 2.0 * (recent >= 3) + generator.normal(0, 0.3, action.shape)
    assert estimate(columns(action=action, reward=reward)).verdict != "better"


def test_a_cost_at_an_episodes_end_is_taken_in(generator):
    action = 1 * (generator.random((200, 12)) < 0.4)
    last = np.arange(12) == 11
    reward = action - 2 * last * action.sum(axis=1, keepdims=True)
    log = columns(action=action, reward=reward + generator.normal(size=action.shape), terminal=last)
    assert estimate(log, discount=1).gain == pytest.approx(-0.6 * 12, rel=0.3)


def test_a_sound_log_keeps_its_plain_estimate():
    found = Shops(shops=40).estimate(1.0, SEED)
    findings = found.details["findings"]
    assert (found.verdict, findings["memory"], findings["within"]) == ("better", 0, [])


def test_a_cost_in_a_units_later_episodes_gives_no_verdict(generator):
    action = 1 * (generator.random((50, 40)) < 0.5)
    reward = action - 2 * np.roll(action, 2, axis=1) + generator.normal(size=action.shape)
    found = estimate(columns(action=action, reward=reward, terminal=True))
    assert (found.verdict, "later episodes" in found.sentence) == ("unclear", True)
    assert estimate(columns(action=action, reward=reward)).verdict == "worse"  # as it advises


@pytest.mark.parametrize("length", [1, 10])
def test_a_cost_beyond_the_pieces_of_one_series_gives_no_verdict(length, generator):
    action = generator.integers(2, size=4_000)
    cost = sum(np.roll(action, lag) for lag in range(13, 21)) / 4
    log = {"obs": generator.normal(size=4_000), "action": action}
    log["reward"] = action - cost + generator.normal(size=4_000)
    assert "later episodes" in tfrl.estimate(always(1), log, max_episode_steps=length).sentence


def test_a_practice_that_goes_by_earlier_rewards_gets_no_credit_for_them(generator):
    mood, action, reward = np.zeros(100), np.zeros((100, 60), int), np.zeros((100, 60))
    for day in range(60):
        action[:, day] = generator.random(100) < 0.5 + 0.3 * np.tanh(reward[:, day - 1])
        mood = 0.8 * mood + generator.normal(size=100)
        reward[:, day] = mood - 0.3 * action[:, day]
    found = estimate(columns(action=action, reward=reward))
    assert found.gain_low < -0.3 * (1 - action.mean()) * 10 < found.gain_high


LEVELS = {
    "trend": np.arange(60) / 60,
    "jump": np.arange(60) > 33,
    "weekends": np.arange(60) % 7 > 4,
}


@pytest.mark.parametrize(
    ("drift", "reading"),
    [
        ("weekends", "dated"),
        ("trend", "undated"),
        ("jump", "decisions by unit"),
        ("weekends", "decisions in the order of time"),
    ],
)
def test_drift_gets_the_action_no_credit(drift, reading, generator):
    level = LEVELS[drift]
    action = 1 * (generator.random((30, 60)) < 0.2 + 0.6 * level)
    log = columns(action=action, reward=4 * level - 0.5 * action + generator.normal(size=(30, 60)))
    day = log.pop("day")
    if reading == "dated":
        found = estimate(log | {"when": day}, time_column="when")
    elif reading == "undated":
        found = estimate(log)
    elif reading == "decisions by unit":
        found = estimate(log | {"terminal": np.ones(1_800, bool)})
    else:
        log = {name: log[name][day.argsort(kind="stable")] for name in ("obs", "action", "reward")}
        found = tfrl.estimate(always(1), log, max_episode_steps=1)
    assert (found.verdict, found.details["findings"]["drift"]) == ("worse", True)


def test_before_and_after_give_no_verdict(generator):
    action = np.tile(np.arange(60) >= 30, (24, 1))
    log = columns(action=1 * action, reward=action + generator.normal(size=action.shape))
    for each in 0, 1:
        found = tfrl.estimate(always(each), log, episode_column="unit", time_column="day")
        assert (found.verdict, "between periods" in found.sentence) == ("unclear", True)


def test_an_effect_that_has_turned_is_judged_as_it_is_lately(generator):
    action = 1 * (generator.random((30, 60)) < 0.5)
    reward = np.where(np.arange(60) < 42, 2, -1) * action + generator.normal(size=action.shape)
    found = estimate(columns(action=action, reward=reward), time_column="day")
    assert (found.verdict, found.gain) == ("worse", pytest.approx(-5, abs=1.5))


@pytest.mark.parametrize("terminal", [True, False])
def test_an_action_gets_no_credit_for_the_units_that_favour_it(terminal, generator):
    level = generator.normal(size=(30, 1))
    action = 1 * (generator.random((30, 60)) < 0.5 + 0.3 * np.tanh(level))
    reward = 2 * level - 0.5 * action + generator.normal(size=action.shape)
    found = estimate(columns(action=action, reward=reward, terminal=terminal))
    assert (found.verdict, found.details["findings"]["within"]) == ("worse", ["units"])


def test_units_that_each_keep_one_action_need_logged_propensities(generator):
    action = np.tile(generator.random((200, 1)) < 0.5, 10)
    reward = generator.normal(size=(200, 1)) + action + generator.normal(size=action.shape)
    log = columns(action=1 * action, reward=reward, terminal=True)
    assert "between units" in estimate(log).sentence
    assert estimate(log | {"propensity": np.full(2_000, 0.5)}).verdict == "better"


def test_intervals_and_the_least_count_go_by_unit():
    log = offers(SEED, favoured=False)
    found = tfrl.estimate(always(1), log, episode_column="customer")
    offered = np.where(log["action"], log["reward"], np.nan).reshape(25, -1)
    gains = np.nanmean(offered, axis=1) - log["reward"].reshape(25, -1).mean(axis=1)
    assert found.gain_high - found.gain == pytest.approx(2.064 * gains.std(ddof=1) / 5, rel=0.2)
    assert "5,000 episodes of 25 units" in str(found)
    few = {name: column[:3_000] for name, column in log.items()}
    assert "too few units" in tfrl.estimate(always(1), few, episode_column="customer").sentence


def test_no_unit_is_on_both_sides_of_the_holdout():
    log = offers(SEED, favoured=False)
    dataset = tfrl.load_dataset(log | {"obs": log["customer"] * 1.0}, episode_column="customer")
    trained, held = (np.unique(part.observations) for part in split_episodes(dataset, 0.4))
    assert (len(trained), len(held), len(np.intersect1d(trained, held))) == (15, 10, 0)


@pytest.mark.parametrize("confounder", ["a number", "the label"])
def test_a_confounder_is_not_lost_among_many_labels(confounder, generator, monkeypatch):
    monkeypatch.setattr("tfrl.eval.offline.logged_steps._MAX_LABELS", 10)
    shop, size = generator.integers(75, size=3_000), generator.normal(size=3_000)
    hidden = size if confounder == "a number" else generator.normal(size=75)[shop]
    call = generator.random(3_000) < 0.5 + 0.3 * np.tanh(hidden)
    log = {"obs_size": size, "obs_shop": np.char.add("shop ", shop.astype(str)), "action": 1 * call}
    log["reward"] = 2 * hidden - 0.5 * call + generator.normal(0, 0.3, 3_000)
    found = tfrl.estimate(always(1), log, max_episode_steps=1)
    assert (found.verdict, found.gain) == ("worse", pytest.approx(-0.25, abs=0.1))


def test_observations_that_must_be_projected_give_no_verdict(generator, monkeypatch):
    monkeypatch.setattr("tfrl.eval.offline.logged_steps._MAX_WIDTH", 3)
    action = generator.integers(2, size=500)
    log = {"obs": generator.normal(size=(500, 4)), "action": action, "reward": action}
    assert "too wide" in tfrl.estimate(always(1), log, max_episode_steps=1).sentence
    log["propensity"] = np.full(500, 0.5)
    assert tfrl.estimate(always(1), log, max_episode_steps=1).verdict == "better"


def test_groups_that_are_alike_seldom_seem_to_differ(generator):
    members, rows = np.arange(50).repeat(10), np.arange(500)
    rare = [(generator.random((500, 1)) < 0.05) - 0.05 for _ in range(300)]
    p_values = [spread_p_value(each, members, rows) for each in rare]
    assert 0.01 < np.mean(np.less(p_values, 0.05)) < 0.1
