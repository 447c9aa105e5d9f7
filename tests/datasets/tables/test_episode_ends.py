"""Logs whose flags, ids and order disagree, and what is said about them."""

import numpy as np
import pytest

import tfrl
from binaries import evaluate
from tests.toys import follow_log
from tfrl import DatasetError, load_dataset


def episodes(*lengths, flagged=1):
    """Row i observes i. The last `flagged` rows of each episode are terminal."""
    left = np.concatenate([np.arange(length)[::-1] for length in lengths])
    rows = np.arange(len(left), dtype=float)
    ids = np.repeat(range(len(lengths)), lengths)
    return {"obs": rows, "action": rows / 9, "reward": rows, "done": left < flagged, "episode": ids}


@pytest.mark.parametrize("ending", [False, True])
def test_losing_most_rows_is_an_error_and_sorting_cures_it(ending):
    log = episodes(*[60] * 20, flagged=ending)
    by_time = np.arange(1_200).reshape(20, 60).T.ravel()
    interleaved = {name: column[by_time] for name, column in log.items()}
    with pytest.raises(DatasetError, match=r"Only \d+ of the 1,200 rows.*--time_column"):
        load_dataset(interleaved)
    assert len(load_dataset(log)) >= 1_180
    assert len(load_dataset(interleaved | {"next_obs": interleaved["obs"] + 1})) == 1_200


@pytest.mark.parametrize("marks", [{}, {"episode": np.arange(6)}, {"done": np.arange(6) == 2}])
def test_one_step_decisions_load_with_a_limit_of_one(marks):
    log = {"obs": np.arange(6.0), "action": np.arange(6) % 2, "reward": np.arange(6)}
    data = load_dataset(log | marks, max_episode_steps=1)
    assert data.terminals.all()
    assert data.episode_returns.tolist() == data.rewards.tolist() == list(range(6))


@pytest.mark.parametrize("mark", ["episode_terminals", "is_last", "episode_starts", "episode"])
@pytest.mark.parametrize("flagged", [2, 3])
def test_marks_win_over_stray_terminal_flags(caplog, mark, flagged):
    clean = episodes(4, 6, 5)
    log = {name: clean[name] for name in ("obs", "action", "reward")}
    log["terminals"] = episodes(4, 6, 5, flagged=flagged)["done"]
    other = {"episode": clean["episode"], "episode_starts": np.roll(clean["done"], 1)}
    data = load_dataset(log | {mark: other.get(mark, clean["done"])})
    assert f"of {mark}, and are ignored, in {3 * (flagged - 1)} of the rows" in caplog.text
    assert data.digest() == load_dataset(clean).digest()
    assert data.former_digest() == load_dataset(log | {"timeouts": clean["done"]}).digest()
    assert load_dataset(clean).former_digest() is None


def test_an_id_may_span_episodes_and_marks_may_be_of_timeouts_alone(caplog):
    log = episodes(3, 4, 2, 5)
    by_machine = load_dataset(log | {"episode": log["episode"] // 2})
    assert by_machine.episode_lengths.tolist() == [3, 4, 2, 5]
    assert "each is taken to end an episode, in 2 of the rows (from 0): 2, 8." in caplog.text
    del log["episode"]
    assert load_dataset(log | {"is_last": np.zeros(14)}).episode_lengths.tolist() == [3, 4, 2, 5]


def test_done_beside_a_mark_of_every_end_is_reported(caplog):
    log = episodes(3, 4)
    log["is_last"] = log["done"]
    assert not load_dataset(log).terminals.any()
    assert "name it with terminal_column" in caplog.text
    assert load_dataset(log, terminal_column="done").terminals.sum() == 2


@pytest.mark.parametrize("limit", [None, 20, 1_000])
@pytest.mark.parametrize(("at_limit", "shorter"), [(20, [13]), (2, []), (6, range(2, 20))])
def test_terminals_at_the_time_limit_are_reported_and_can_be_cut(caplog, limit, at_limit, shorter):
    log = episodes(*[20] * at_limit, *shorter)
    plain = load_dataset(log, max_episode_steps=limit)
    assert plain.terminals.sum() == len(shorter) + at_limit * (limit != 20)
    assert ("terminal after exactly 20 steps. If a time limit" in caplog.text) == (limit != 20)
    named = load_dataset(log, max_episode_steps=limit, terminal_column="done")
    assert named.terminals.sum() == at_limit + len(shorter)
    caplog.clear()
    data = load_dataset(log, max_episode_steps=limit, cut_at_time_limit=True)
    assert "If a time limit" not in caplog.text
    assert log["done"].sum() == at_limit + len(shorter)
    timeouts = log["done"] & (log["episode"] < at_limit)
    assert data.digest() == load_dataset(log | {"timeouts": timeouts}).digest()


def test_ordinary_terminals_are_neither_reported_nor_cut(caplog):
    log = episodes(*np.random.default_rng(0).integers(2, 12, 300))
    assert not load_dataset(log).notes
    assert load_dataset(log, cut_at_time_limit=True).terminals.sum() == 300
    assert "cut_at_time_limit changed nothing" in caplog.text


def test_a_finding_is_said_once_wherever_data_is_loaded(
    train, train_offline, tmp_path, caplog, capsys
):
    log = follow_log()
    count = len(log["actions"]) // 10 * 10
    log = {name: log[name][:count] for name in ("observations", "actions", "rewards")}
    np.savez(path := tmp_path / "done.npz", **log, done=np.arange(count) % 10 == 9)

    def times_said():
        said = caplog.text + capsys.readouterr().out  # an estimate has it in its verdict
        times = " ".join(said.split()).count("set cut_at_time_limit")
        caplog.clear()
        return times

    def estimate(run):
        flags = f"--run_dir={run.directory}", f"--dataset={path}", "--best=false"
        evaluate.main(["evaluate", *flags, "--max_policies=1"])

    run = train_offline(path, agent="bc", max_timesteps=1)
    assert times_said() == 1
    estimate(run)
    assert times_said() == 1
    train(agent="td3", dataset=tfrl.load_dataset(path), max_timesteps=1)
    assert times_said() == 1
    estimate(train_offline(path, agent="bc", max_timesteps=1, cut_at_time_limit=True))
    assert times_said() == 0
