"""Estimates from one stream of set-points, in a simulator that is learned from it."""

import dataclasses
import json
import re

import numpy as np
import pytest
import scipy.signal

import tfrl
from tests.streams import NOISE, READING, shifted, stream, true_gain
from tfrl.eval.offline.estimate import FITTED_Q, SIMULATOR
from tfrl.eval.offline.simulator import Simulator
from tfrl.eval.offline.simulator_check import check_simulator
from tfrl.policies.estimation import Estimation
from tfrl.wrappers.pipeline import Pipeline

BOUNDS = {"action_low": (0.0,), "action_high": (1_000.0,)}


@pytest.fixture(scope="module")
def estimation():
    return Estimation(None, stream(offset=50_000), READING | BOUNDS)


def test_under_the_logged_actions_a_replay_is_the_log(estimation):
    simulator = estimation.estimator._simulate.simulator
    log = simulator.log
    played = simulator.replay(*simulator.stretches(100), lambda _, rows: log.action[rows])
    assert abs(played.reward - log.reward).max() < 0.02
    assert abs(played.next_frame - log.next_observation).max() < 1e-3


def test_a_gain_is_certified_whatever_constant_the_rewards_have(estimation):
    found = estimation.of_rule(shifted(15))
    assert (found.verdict, found.details["simulator"]["given"]) == ("better", ["price"])
    assert found.gain_per_step_low < true_gain(15) < found.gain_per_step_high
    assert found.gain_per_step == pytest.approx(true_gain(15), rel=0.1)
    assert found.gain == pytest.approx(100 * found.gain_per_step)
    fitted = found.details["estimators"][FITTED_Q]["gain"]
    assert found.gain_high - found.gain_low < fitted[2] - fitted[1]
    assert "blocks of time" in str(found) and found.details["halves"][0]["name"] == "Reward"
    json.dumps(dataclasses.asdict(found), allow_nan=False)


def test_no_gain_is_unclear_and_comes_with_the_length_of_a_trial(estimation):
    found = estimation.of_rule(shifted(0))
    assert (found.verdict, found.gain_low < 0 < found.gain_high) == ("unclear", True)
    trial, rewards = found.details["trial"], estimation.estimator.dataset.rewards
    turns = rewards[:2_496].reshape(-1, trial["turn_steps"]).mean(1, np.float64)
    assert 2.8 * 2 * turns.std() / trial["turns"] ** 0.5 == pytest.approx(trial["gain"], rel=0.05)
    assert "A live trial of" in str(found)


def test_beyond_the_logs_support_or_a_rules_domain_the_simulator_does_not_count(estimation):
    found = estimation.of_rule(shifted(8 * NOISE))
    assert (found.verdict, SIMULATOR in found.details["estimators"]) == ("unclear", False)
    assert "leaves the log's actions or states" in found.assumptions()[-1]
    dataset = estimation.estimator.dataset
    levels = np.r_[dataset.observations[:, 0], dataset.next_observations[:, 0]]
    table = {float(str(level)): 505.0 for level in levels}
    assert "KeyError" in estimation.of_rule(lambda row: table[row["level"]]).assumptions()[-1]


@pytest.mark.long
def test_a_simulator_that_cannot_see_a_dead_time_fails_its_check():
    dataset = tfrl.load_dataset(stream(6_000, delay=6), **READING)
    pipeline = Pipeline(dataset.observation_space, dataset.action_space)
    faults = [check_simulator(Simulator(dataset, pipeline, each, 0)).fault for each in (0, 32)]
    assert faults == ["it misjudges what the log's own changes of action did", None]


@pytest.mark.long
def test_a_log_without_noise_shows_no_gain_and_names_the_noise_that_would():
    found = tfrl.estimate(shifted(15), stream(noise=0), **READING, **BOUNDS)
    assert found.verdict == "unclear" and "a fixed function of its observations" in found.sentence
    advised = float(re.search(r"about ([\d.]+) on feed", str(found.warnings))[1])
    assert (
        tfrl.estimate(shifted(15), stream(noise=advised), **READING, **BOUNDS).verdict == "better"
    )


@pytest.mark.long
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_an_effect_too_faint_to_be_found_gives_no_false_verdict(seed):
    """Less of the action saves 1.5 at once, and costs twice that through a slow and noisy stock."""
    moves, shocks, noise = np.random.default_rng(seed).normal(size=(3, 2_500))
    stock = scipy.signal.lfilter([0, 1], [1, -0.99], 0.04 * moves + shocks)
    log = {"obs": stock, "action": 50 + moves, "reward": 100 + stock - moves + 0.3 * noise}
    found = tfrl.estimate(lambda row: 48.5, log)
    assert found.verdict != "better" and found.gain_per_step_low < 0
