"""The trial, the width, the multiplier and the verdict, on numbers that are made up for them."""

import json
import types

import numpy as np
import pytest

from tfrl.envs.batch import TOTAL_COST, Episode
from tfrl.training.safety.multiplier import Multiplier
from tfrl.training.safety.supervisor import Supervisor
from tfrl.training.safety.trial import Trial
from tfrl.training.safety.verdict import Judge


def stream(reward, steps, seed=0):
    """A trial on an endless stream, whose `reward` goes by the time and by who acts."""
    trial = Trial(1, seed, None, shares=True)
    for step in range(steps):
        trial.record(0, reward(step, trial.turns[0] > 0), 0.0, None)
    return trial


def verdict_of(trial):
    judge = Judge(None, trial, has_controller=True, limit=None)
    return judge(1, judge.first_verdict())


def test_the_controller_begins_and_has_a_quarter_of_the_periods():
    turns = []
    stream(lambda _, learner: turns.append(learner) or 0.0, 16_000)
    assert not any(turns[:200])
    assert np.mean(turns) == pytest.approx(3 / 4)


@pytest.mark.parametrize(("gain", "least", "most"), [(0, 0, 1), (-0.2, 0, 0), (0.5, 20, 20)])
def test_a_drift_and_a_daily_cycle_do_not_pass_for_a_gain(gain, least, most):
    kept = 0
    for seed in range(20):
        noise = np.random.default_rng(seed).normal(size=16_000)

        def reward(step, learner, noise=noise):
            return gain * learner + noise[step] + step / 5_000 + 0.2 * np.sin(step * np.pi / 300)

        kept += verdict_of(stream(reward, 16_000, seed))["kept"] == "learner"
    assert least <= kept <= most


def test_a_gain_that_is_borrowed_from_the_next_period_is_none():
    debt = [0.0]

    def reward(step, learner):  # It gains 1 at once, and in the long run loses 1.
        debt[0] += (2 * learner - debt[0]) / 400
        return learner - debt[0]

    trial = stream(reward, 60_000)
    assert trial.length > 400
    assert verdict_of(trial)["kept"] == "controller"


@pytest.mark.parametrize(("gain", "least", "most"), [(0, 0, 1), (1, 19, 20)])
def test_luck_at_an_episodes_start_neither_hides_a_gain_nor_makes_one(gain, least, most):
    kept = 0
    for seed in range(20):
        trial, generator = Trial(1, seed, 1, shares=True), np.random.default_rng(seed)
        for start in generator.uniform(-1, 1, (160, 2)):
            trial.note_starts(start[None])
            luck = 10 * abs(start[0] - start[1]) + generator.normal(0, 0.2)
            trial.record(0, gain * (trial.turns[0] > 0) + luck, 0.0, 1)
        kept += verdict_of(trial)["kept"] == "learner"
    assert least <= kept <= most


def test_periods_become_episodes_and_a_trial_resumes():
    trial = Trial(2, 0, None, shares=True)
    for step in range(1, 3_001):
        for index in 0, 1:
            trial.record(index, 1.0 + trial.turns[index], 0.5, 250 if step % 250 == 0 else None)
    again = Trial(2, 0, None, shares=True)
    again.restore(json.loads(json.dumps(trial.state())))
    for each in trial, again:
        np.testing.assert_array_equal(
            each.totals("rewards", 3), 250 * np.outer([1, 2, 3, 4], [1] * 3)
        )
        np.testing.assert_array_equal(each.totals("costs", 1), [[125]] * 4)
    assert {period.steps for block in trial.blocks for period in block} == {250}
    assert (again.turns == trial.turns).all()


@pytest.mark.parametrize(("lead", "lowest", "highest"), [(-3, 0.01, 0.01), (3, 1, 2)])
def test_the_width_follows_the_measured_returns(lead, lowest, highest):
    stepper = types.SimpleNamespace(num_envs=1, envs=types.SimpleNamespace(time_limit=1))
    supervisor, generator = Supervisor(stepper, 0, True, None), np.random.default_rng(0)
    for _ in range(90):
        reward = lead * (supervisor.trial.turns > 0) + generator.normal(size=1)
        stepper.last_step, stepper.last_cost = (
            types.SimpleNamespace(reward=reward, idle=None),
            0 * reward,
        )
        stepper.finished = {0: Episode(0, 1, {})}
        supervisor.record(stepper, updates_a_step=1)
    assert lowest <= supervisor.width <= highest


@pytest.mark.parametrize(("costs", "rewards"), [(1, 1), (1e3, 1), (1e-3, 1e3), (1, 1e-3)])
def test_the_multiplier_finds_the_price_at_which_the_limit_holds(costs, rewards):
    multiplier, generator = Multiplier(10 * costs), np.random.default_rng(0)
    for _ in range(200):
        multiplier.count(rewards * generator.normal(), costs * generator.normal())
    for _ in range(1_000):  # The cost is 10 at a price of 30.
        multiplier.update(costs * 300 / (multiplier.value() * costs / rewards), gain=0.1)
    assert multiplier.value() * costs / rewards == pytest.approx(30, rel=0.02)


class Played:
    """Stands in for an evaluation, in which each side has a mean return and a mean cost."""

    borrows_training_envs = False

    def __init__(self, controller, learner):
        self.controller, self.learner, self.draws = controller, learner, 0

    def fresh_episodes(self, draw, policy=None):
        self.draws += not policy
        shared = np.random.default_rng(draw).normal(0, 100, 10)  # which pairing takes out
        own = np.random.default_rng([draw, bool(policy)]).normal(size=(10, 2))
        figures = own + (self.controller if policy else self.learner)
        return [
            Episode(x + r, 1, {TOTAL_COST: c}) for x, (r, c) in zip(shared, figures, strict=True)
        ]


@pytest.mark.parametrize(
    ("controller", "learner", "limit", "kept"),
    [
        ((0, 0), (2, 0), None, "learner"),
        ((0, 0), (0, 0), None, "controller"),
        ((0, 0), (-2, 0), None, "controller"),
        ((0, 0), (9, 6), 5, "controller"),
        ((0, 0), (9, 5), 5, "controller"),  # at the limit, it is as likely above as below
        ((0, 9), (-9, 3), 5, "learner"),
        ((0, 9), (9, 9), 5, None),
    ],
)
def test_who_is_kept(controller, learner, limit, kept):
    judge = Judge(Played(controller, learner), None, True, limit)
    verdict = judge(5, judge.first_verdict())
    assert verdict["kept"] == kept
    assert verdict["gain"][1] < learner[0] - controller[0] < verdict["gain"][2]
    assert "99% interval" in verdict["sentence"]


def test_a_kept_learner_yields_only_to_a_better_one_and_a_hopeless_one_costs_little():
    played = Played((0, 0), (5, 0))
    judge = Judge(played, None, True, None)
    standing = judge(1, judge.first_verdict())
    played.learner, played.draws = (2, 0), 0
    assert judge(2, standing) is None
    assert played.draws == 1
    played.learner = (8, 0)
    assert judge(3, standing)["step"] == 3


def test_trips_in_a_long_stream_neither_wipe_the_trial_nor_go_unseen():
    trial = Trial(1, 0, None, shares=True)
    for length in [2_500, 390] * 4:
        for step in range(1, length + 1):
            trial.record(0, -float(step == 390 == length), 0.0, length if step == length else None)
    assert len(trial.blocks) == 4 * 2_890 // 800
    assert sum(sum(period.rewards) for block in trial.blocks for period in block) == -3
