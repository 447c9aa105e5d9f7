"""Which policy is a run's default, after a collapse and after mere bad luck."""

import json
import shutil

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import tfrl
from tests.helpers import ROOT
from tfrl.commands.evaluate import score_policy
from tfrl.commands.policy_flags import ScoringConfig
from tfrl.envs.factory import EnvConfig, open_envs
from tfrl.eval.episodes import EvalConfig
from tfrl.eval.evaluation import Evaluation
from tfrl.files import write_archive
from tfrl.policies.collapse import compare_last_with_best
from tfrl.policies.saving import load_graph, read_snapshot
from tfrl.types import SCORE


class Noisy(gymnasium.Env):
    """One step, which pays much noise, and `bonus` for any action but 0."""

    observation_space, action_space = spaces.Box(-9, 9, (3,)), spaces.Box(-2, 2, (1,))

    def __init__(self, bonus):
        self.bonus, self.seeds = bonus, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seeds.append(seed)
        return np.ones(3, np.float32), {}

    def step(self, action):
        luck = self.np_random.normal(size=2)
        reward = 1_000 * luck[0] + (self.bonus + 20 * luck[1]) * bool(action[0])
        return np.ones(3, np.float32), reward, True, False, {}


@pytest.fixture
def folder(tmp_path):
    """A run whose best policy is of step 3,000, and whose last, of step 6,000, always gives 0."""
    folder = shutil.copytree(ROOT / "tests/stored/v2/offline", tmp_path / "run")
    saved = read_snapshot(folder, "latest")
    write_archive(folder / "checkpoints/policy-best.zip", [saved | {"step": 3000}])
    zeros = {name: 0 * value for name, value in saved["weights"].items()}
    write_archive(
        folder / "checkpoints/policy-latest.zip", [saved | {"weights": zeros, "step": 6000}]
    )
    return folder


def score(folder, scores, spread, episodes=10):
    """Gives the run these evaluations, of which only the last is of the last policy."""
    records = [{"step": 3000, SCORE: each, "eval/std returns": spread} for each in scores]
    records[-1]["step"] = 6000
    (folder / "metrics.jsonl").write_text("".join(json.dumps(x) + "\n" for x in records) + '{"s')
    (folder / "config.toml").write_text(f"eval_episodes = {episodes}")
    return records


def compare(folder, records, bonus, borrowing=None):
    last, pipeline, _ = load_graph(folder, "latest")
    envs = open_envs(env := Noisy(bonus), EnvConfig())
    evaluation = Evaluation(last.player, envs, pipeline, EvalConfig(), 1, borrowing=borrowing)
    compare_last_with_best(folder, evaluation, records)
    return env.seeds


def test_fresh_episodes_decide_and_only_for_the_policy_that_played_them(folder, caplog):
    seeds = compare(folder, score(folder, [100, 10], spread=1_000), bonus=90)
    assert seeds[:10] == seeds[10:] and 1 not in seeds  # paired, and not the evaluation's
    assert (tfrl.load_policy(folder).step, tfrl.load_policy(folder, step=6000).step) == (3000, 6000)
    assert caplog.text.count("On 10 fresh episodes") == caplog.text.count("--step=6000") == 1

    other = read_snapshot(folder, "best") | {"step": 6000}
    write_archive(folder / "checkpoints/policy-latest.zip", [other])
    assert tfrl.load_policy(folder).step == 6000


def test_a_best_score_that_was_luck_leaves_the_last_policy(folder):
    assert compare(folder, score(folder, [100, 10], spread=1), bonus=0)
    assert tfrl.load_policy(folder).step == 6000


def test_nothing_is_played_after_a_good_last_score_or_in_the_training_environment(folder):
    assert not compare(folder, score(folder, [100, 99], spread=1), bonus=90)
    assert not compare(folder, score(folder, [100, 10], spread=1), bonus=90, borrowing=pytest.fail)


@pytest.mark.parametrize(
    ("scores", "spread", "episodes", "step"),
    [
        ([300, 10], 30, 10, 3000),
        ([-150, -600], 100, 10, 3000),
        ([300, 10], 300, 10, 6000),
        ([300, 10], 0, 1, 6000),
        ([300, 299], 0, 10, 6000),
        ([-1_000, -1_040], 1, 10, 3000),
        ([300, 200], 60, 10, 3000),
        ([200] * 50 + [300, 200], 60, 10, 6000),  # the highest of many
    ],
)
def test_without_fresh_episodes_the_evaluations_decide(folder, scores, spread, episodes, step):
    score(folder, scores, spread, episodes)
    assert tfrl.load_policy(folder).step == step


def test_a_run_that_finishes_collapsed_says_so_and_evaluate_takes_its_best(train, capsys):
    with train(agent="td3", live=True, max_timesteps=4, eval_interval=2) as trainer:
        trainer.learn(2)
        for variable in trainer.policy.graph.weights.values():  # which drives it to a bound
            variable.assign(np.full(variable.shape, 9, np.float32))
        trainer.learn()
    assert "at step 2. On 10 fresh episodes the last policy" in capsys.readouterr().out
    assert score_policy(ScoringConfig(run_dir=str(trainer.directory)))["step"] == 2
