"""Each fault is named once with a cure that ends it, and a healthy run hears nothing."""

import types

import gymnasium
import numpy as np
import pytest

from tests.helpers import bounded, discrete
from tfrl.training.diagnostics import Diagnostics
from tfrl.training.resolution import ONLINE, resolve
from tfrl.types import Spec, Transition

SCORE = "eval/average returns"


def diagnostics(spec=Spec(2, bounded(1)), agent="sac", **given):  # noqa: B008
    return Diagnostics(
        resolve(ONLINE, {"agent": agent, "max_timesteps": 10_000} | given, None), spec
    )


def watch(watcher, observation=(1.0, 1.0), reward=1.0, steps=600):
    generator, never = np.random.default_rng(0), np.zeros(4, bool)
    for _ in range(steps):
        seen = np.float32(observation * generator.uniform(0.5, 1.5, (4, 2)))
        watcher.watch(Transition(seen, seen, np.full(4, reward), seen, never, never))


def test_returns_outside_the_atoms_are_named(caplog):
    choices = Spec(4, discrete(2))
    watch(diagnostics(choices, "c51", min_return=0, max_return=100))
    assert not caplog.messages
    watch(diagnostics(choices, "c51"))
    [message] = caplog.messages
    assert "to 91.9 so far" in message and "outside -10 to 10" in message


@pytest.mark.parametrize(
    ("tag", "healthy", "sick"), [("critic_loss", 500, 1e7), ("alpha", 3, 400), ("Q", 1e9, None)]
)
def test_an_explosion_is_named(caplog, tag, healthy, sick):
    watcher = diagnostics()
    for value in (0.5, 0.2, 0.3, healthy):
        watcher.review({"step": 1, f"train/{tag}": value}, [], None)
    assert not caplog.messages
    for _ in range(2 * bool(sick)):
        watcher.review({"step": 1, f"train/{tag}": sick}, [], None)
    assert caplog.text.count("training is diverging") == bool(sick)


@pytest.mark.parametrize(
    ("figures", "fault"),
    [
        ({}, None),
        ({SCORE: 10.5}, "no better than random actions: 10.5 at best, against 10.0"),
        ({SCORE: 10.5, "step": 5_500}, None),
        ({"eval/action range": 0}, "one constant action"),
        ({"eval/actions at bounds": 0.995}, "sit at their bounds"),
    ],
)
def test_a_policy_is_judged_after_a_fair_share_of_the_run(caplog, figures, fault):
    record = {"step": 7_000, SCORE: 20, "eval/action range": 2, "eval/actions at bounds": 0.8}
    evaluation = types.SimpleNamespace(baselines={}, returns_of=lambda name: [9, 11] * 2)
    diagnostics().review(record | figures, [record | figures], evaluation)
    assert [fault in message for message in caplog.messages] == [True] * bool(fault)


def test_a_real_run_that_learns_nothing_is_told_so(train, caplog):
    def make():
        return gymnasium.wrappers.TransformReward(gymnasium.make("Follow-v0"), lambda r: -r)

    quick = {"num_envs": 50, "num_updates_per_env_step": 0.02, "replay_capacity": 100}
    train(
        make, max_timesteps=5_000, eval_interval=0, log_interval=0, checkpoint_interval=0, **quick
    )
    assert "one constant action" in caplog.text and "no better than random" in caplog.text
