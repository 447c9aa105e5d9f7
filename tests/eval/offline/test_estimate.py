"""Estimates from logs, on problems whose values can be worked out."""

import dataclasses
import json

import numpy as np
import pytest
import scipy.stats

import tfrl
from binaries import evaluate
from tests.toys import follow_log
from tfrl.eval.offline import verdict
from tfrl.eval.offline.evidence import Evidence
from tfrl.eval.offline.intervals import interval, membership
from tfrl.eval.statistics import Interval


def switch_log(episodes=100, seed=0, chance=0.3, length=20):
    """A state of 1 pays 1. The action sets the next state, and an action of 1 costs 0.2."""
    generator = np.random.default_rng(seed)
    action = 1 * (generator.random((episodes, length)) < chance)
    state = np.c_[np.zeros(episodes), action[:, :-1]]
    reward = state - 0.2 * action + generator.normal(0, 0.5, action.shape)
    log = {
        "obs": state,
        "action": action,
        "reward": reward,
        "p": np.where(action, chance, 1 - chance),
    }
    return {k: v.ravel() for k, v in log.items()} | {"episode": np.arange(episodes).repeat(length)}


def switch_value(chance, discount=0.9):
    return chance * (discount - 0.2) / (1 - discount)


def judged(evidence):
    details = {"memory": None, "fixed": [], "noise": {}}
    return verdict.judge(evidence, Interval(0, 0, 0), {}, [], details)


def always(action):
    return lambda observation: action


def test_the_jackknife_of_a_mean_is_students_interval():
    values = np.random.default_rng(0).normal(size=12)
    members = membership(12)
    found = interval(members @ values / members.sum(axis=1), -np.inf, np.inf)
    expected = scipy.stats.ttest_1samp(values, 0).confidence_interval()
    assert found[1:] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("logged", [{"propensity_column": "p"}, {}])
def test_every_estimator_finds_the_value_beyond_the_logs_time_limit(logged):
    found = tfrl.estimate(always(1), switch_log(400, chance=0.8), discount=0.9, **logged)
    assert found.logged_low < switch_value(0.8) < found.logged_high
    assert len(found.details["estimators"]) == 3
    for each in found.details["estimators"].values():
        assert each["value"][0] == pytest.approx(switch_value(1), abs=0.4)
    assert (found.verdict, found.value - found.logged) == ("better", pytest.approx(found.gain))
    assert found.details["propensities"] == ("logged" if logged else "estimated")
    assert found.details["effective_steps"] == pytest.approx(400 * 19 * 0.8, rel=0.05)
    assert "chooses action 1 everywhere" in str(found)
    assert tfrl.estimate(always(0), switch_log(50), discount=0.9, **logged).verdict == "worse"


def test_importance_sampling_that_mostly_repeats_the_fitted_values_is_no_evidence():
    found = tfrl.estimate(always(1), switch_log(), discount=0.9)
    assert list(found.details["estimators"]) == ["doubly robust", "fitted Q evaluation"]


@pytest.mark.long
def test_intervals_hold_the_truth_and_are_not_idly_wide():
    found = [tfrl.estimate(always(1), switch_log(30, seed), discount=0.9) for seed in range(40)]
    low, gain, high = np.array([(each.gain_low, each.gain, each.gain_high) for each in found]).T
    truth = switch_value(1) - switch_value(0.3)
    assert np.mean((low < truth) & (truth < high)) >= 0.85
    assert np.mean(high - low) < 6 * gain.std()


@pytest.mark.parametrize("name", ["propensity", "pscore", "action_prob"])
def test_propensities_correct_what_the_observations_hide(name):
    generator = np.random.default_rng(0)
    sick = generator.random(4_000) < 0.5  # and so more often treated, but not in the log's columns
    chance = np.where(sick, 0.9, 0.1)
    treated = generator.random(4_000) < chance
    log = {"obs": np.zeros(4_000), "action": 1 * treated, "reward": 0.5 * treated - 2 * sick}
    log[name] = np.where(treated, chance, 1 - chance)
    found = tfrl.estimate(always(1), log, max_episode_steps=1)
    weighted = np.average(log["reward"], weights=treated / chance)
    estimators = {name: each["value"][0] for name, each in found.details["estimators"].items()}
    assert estimators == pytest.approx(
        {"doubly robust": weighted, "weighted importance sampling": weighted}
    )
    assert found.logged == pytest.approx(log["reward"].mean())
    assert found.verdict == "better"


def test_estimators_that_disagree_give_no_verdict():
    gains = {"one": Interval(2, 1, 3), "other": Interval(-2, -3, -1)}
    evidence = Evidence(50, 50, 10, Interval(10, 9, 11), Interval(0, -1, 1), gains, gains)
    assert "estimators disagree" in judged(evidence).sentence


def test_a_task_of_fixed_length_is_valued_exactly():
    action = np.random.default_rng(0).integers(2, size=3_000)
    log = {
        "obs": 0 * action,
        "action": action,
        "reward": 1 + action,
        "done": np.arange(3_000) % 30 == 29,
    }
    found = tfrl.estimate(always(1), log, discount=1)
    assert (found.value, found.logged) == pytest.approx((60, log["reward"].sum() / 100), rel=0.01)


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-6, 0), (1e4, 1e6)])
def test_continuous_actions_are_valued_in_any_units(scale, shift):
    log = follow_log(2_000)
    log |= {"observations": scale * log["observations"] + shift, "rewards": scale * log["rewards"]}
    found = tfrl.estimate(lambda seen: (seen - shift) / scale / 2 + 0.4, log, discount=0.8)
    assert found.value / scale == pytest.approx(-0.16 / (1 - 0.8), abs=0.05)  # an error of 0.4


def test_the_logs_own_rule_gains_nothing():
    log = switch_log()
    log["action"] = 1 - np.int64(log["obs"])
    found = tfrl.estimate(lambda seen: 1 - int(seen[0]), log)
    assert (found.gain, found.verdict) == (pytest.approx(0, abs=1e-6), "unclear")


@pytest.mark.parametrize(
    ("log", "options", "reason"),
    [
        (switch_log(10), {}, "too few episodes"),
        (switch_log(1, length=200), {}, "too few episodes"),
        (switch_log(chance=0.004), {}, "hardly ever did"),
        (switch_log(chance=0), {"num_actions": 2}, "hardly ever did"),
        (switch_log(25, length=3), {}, "too few logged steps"),
        (switch_log() | {"p": np.ones(2_000)}, {"propensity_column": "p"}, "do not add up"),
        (
            follow_log() | {"actions": np.zeros(200)},
            {"action_low": -1, "action_high": 1},
            "fixed f",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_thin_evidence_is_unclear_and_within_what_rewards_allow(log, options, reason):
    found = tfrl.estimate(always(1), log, discount=0.9, **options)
    assert (found.verdict, reason in found.sentence) == ("unclear", True)
    rewards = log.get("reward", log.get("rewards"))
    assert (
        10.001 * rewards.min()
        <= found.low
        <= found.value
        <= found.high
        <= 10.001 * abs(rewards).max()
    )
    json.dumps(dataclasses.asdict(found), allow_nan=False)


def test_values_that_miss_the_logs_return_give_no_verdict():
    gains = {"any": Interval(2, 1, 3)}
    for misfit, expected in [(Interval(2, -1, 5), "better"), (Interval(2, 1.5, 2.5), "unclear")]:
        evidence = Evidence(
            50, 50, 10, Interval(10, 9, 11), misfit, {"any": Interval(12, 11, 13)}, gains
        )
        assert judged(evidence).verdict == expected


@pytest.mark.long
def test_only_episodes_that_did_not_choose_the_policy_give_a_verdict(
    train_offline, tmp_path, capsys
):
    np.savez(path := tmp_path / "log.npz", **switch_log())
    settings = {"discount": 0.9, "max_timesteps": 300, "eval_interval": 150, "tau": 0.2}
    settings |= {"critic_lr": 0.02, "sample_batch_size": 128, "log_interval": 0}
    settings |= {"checkpoint_interval": 0}
    run = train_offline(path, "cql", **settings).directory
    for log in path, {name: column[:600] for name, column in switch_log().items()}:
        assert "same episodes" in tfrl.estimate(run, log).sentence
    assert tfrl.estimate(tfrl.load_policy(run), switch_log(seed=1)).verdict == "better"

    run = train_offline(path, "cql", holdout_share=0.4, **settings).directory
    found = tfrl.estimate(run, path)
    assert (found.verdict, found.details["episodes"]) == ("better", 40)
    assert found.low < switch_value(1) < found.high
    assert tfrl.estimate(tfrl.load_policy(run, step=150), path).verdict == "better"
    capsys.readouterr()
    evaluate.main(["evaluate", f"--run_dir={run}", f"--dataset={path}", "--json"])
    result = json.loads(capsys.readouterr().out)
    assert (result["value"], result["discount"]) == (found.value, 0.9)
    latest = {"step": 300, "estimated_return": found.value, "low": found.low, "high": found.high}
    assert latest in result["policies"]
    assert "were ranked" in tfrl.estimate(tfrl.load_policy(run, step=150), path).warnings[0]


def test_the_command_ranks_kept_policies_and_takes_rules(train_offline, tmp_path, capsys):
    run = train_offline(agent="bc", actor_lr=0.01, eval_interval=1, max_timesteps=60, discount=0.5)
    command = ["evaluate", f"--run_dir={run.directory}"]
    with pytest.raises(tfrl.UsageError, match=r"names no environment.*--dataset"):
        evaluate.main(command)
    with pytest.raises(tfrl.UsageError, match=r"--discount .* needs --dataset"):
        evaluate.main([*command, "--discount=0.9"])
    command += [data := f"--dataset={tmp_path / 'follow.npz'}"]
    with pytest.raises(tfrl.UsageError, match="drop --eval_episodes"):
        evaluate.main([*command, "--eval_episodes=3"])
    capsys.readouterr()
    evaluate.main([*command, "--max_policies=2", "--json"])
    assert [p["step"] for p in json.loads(capsys.readouterr().out)["policies"]] == [60, 1]
    evaluate.main([*command, "--step=7"])
    assert capsys.readouterr().out.startswith("Policy of step 7\nIt is unclear")
    evaluate.main(
        ["evaluate", data, "--baselines=random,tests.eval.offline.test_estimate:half", "--json"]
    )
    values = [each["value"] for each in json.loads(capsys.readouterr().out)["baselines"].values()]
    assert values[0] < -20 < -2 < values[1]


def half(observation):
    return observation / 2


def test_a_log_with_its_columns_in_another_order_is_refused(train_offline, tmp_path):
    for name, header in [("old", "state_a,state_b"), ("new", "state_b,state_a")]:
        (tmp_path / f"{name}.csv").write_text(f"{header},action,reward\n" + "1,2,0.5,1\n" * 3)
    run = train_offline(tmp_path / "old.csv", "bc", max_timesteps=1)
    command = ["evaluate", f"--run_dir={run.directory}", f"--dataset={tmp_path / 'new.csv'}"]
    with pytest.raises(tfrl.DatasetError, match="--observation_columns=state_a,state_b"):
        evaluate.main(command)


def test_a_rule_reads_and_answers_in_the_logs_own_words():
    smoker, treated = np.random.default_rng(0).choice(["No", "Yes"], (2, 400))
    log = {"obs_smoker": smoker, "obs_age": np.arange(400), "action": treated}
    log["reward"] = 1.0 * (smoker == treated)
    found = tfrl.estimate(
        lambda row: "yes" if row["obs_smoker"] == "Yes" else "no", log, max_episode_steps=1
    )
    assert found.value == pytest.approx(1, abs=0.03)


def test_a_rule_is_clipped_only_to_bounds_that_were_declared():
    with pytest.raises(tfrl.UsageError, match="far outside the logged actions"):
        tfrl.estimate(always(5), follow_log())
    bounds = {"action_low": -1, "action_high": 1}
    assert tfrl.estimate(always(5), follow_log(), **bounds) == tfrl.estimate(
        always(1), follow_log(), **bounds
    )
