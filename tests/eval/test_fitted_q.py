import json

import numpy as np
import pytest

import tfrl
from binaries import evaluate
from tests.toys import follow_log
from tfrl.eval.fitted_q import estimate_return
from tfrl.wrappers.adapter import Adapter


class Fixed:
    state_size = 0

    def __init__(self, choose):
        self.act = lambda observation, state: (choose(observation), state)


def estimate(log, choose, discount):
    data = tfrl.load_dataset(log)
    adapter = Adapter(data.observation_space, data.action_space)
    return estimate_return(Fixed(choose), data, adapter, discount, 1_000, 0)


def test_it_values_the_policy_and_not_the_log():
    # An error of 0.4 costs 0.16 a step, for ever.
    value = estimate(follow_log(2_000), lambda observation: observation / 2 + 0.4, 0.8)
    assert value == pytest.approx(-0.16 / (1 - 0.8), abs=0.1)


def test_an_action_beyond_a_bound_is_valued_as_the_bound():
    def constant(value):
        return estimate(follow_log(200), lambda rows: np.full_like(rows, value), 0.5)

    assert constant(5) == constant(1)


def test_discrete_actions_and_terminations():
    step, action = np.arange(600) % 3, np.random.default_rng(0).integers(2, size=600)
    log = {"obs": step, "action": action, "reward": 1 + action, "terminal": step == 2}
    value = estimate(log, lambda observation: np.ones(len(observation), int), 0.5)
    assert value == pytest.approx(2 + 1 + 0.5, abs=0.1)


def test_the_command_ranks_kept_policies_as_estimates(train_offline, tmp_path, capsys):
    run = train_offline(agent="bc", actor_lr=0.01, eval_interval=1, max_timesteps=60, discount=0.5)
    command = ["evaluate", f"--run_dir={run.directory}"]
    with pytest.raises(tfrl.UsageError, match=r"names no environment.*--dataset"):
        evaluate.main(command)
    with pytest.raises(tfrl.UsageError, match=r"--discount .* needs --dataset"):
        evaluate.main([*command, "--discount=0.9"])
    command += [f"--dataset={tmp_path / 'follow.npz'}", "--fqe_updates=300"]
    with pytest.raises(tfrl.UsageError, match="drop --eval_episodes"):
        evaluate.main([*command, "--eval_episodes=3"])
    capsys.readouterr()
    evaluate.main([*command, "--max_policies=2", "--json"])
    assert [p["step"] for p in json.loads(capsys.readouterr().out)["policies"]] == [60, 1]
    evaluate.main([*command, "--step=7"])
    out = capsys.readouterr().out
    assert out.count("step ") == 1
    assert "estimates, not scores" in out


def test_a_log_with_its_columns_in_another_order_is_refused(train_offline, tmp_path):
    for name, header in [("old", "state_a,state_b"), ("new", "state_b,state_a")]:
        (tmp_path / f"{name}.csv").write_text(f"{header},action,reward\n" + "1,2,0.5,1\n" * 3)
    run = train_offline(tmp_path / "old.csv", "bc", max_timesteps=1)
    command = ["evaluate", f"--run_dir={run.directory}", f"--dataset={tmp_path / 'new.csv'}"]
    with pytest.raises(tfrl.DatasetError, match="--observation_columns=state_a,state_b"):
        evaluate.main(command)
