"""Tables as companies export them: times, categories, gaps, masks, frames."""

import datetime
import gzip
import json

import h5py
import hypothesis
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import strategies as st

from tfrl import DatasetError, load_dataset
from tfrl.datasets.holdout import fingerprints, shares_rows, split_episodes

READING = {"observation_columns": "region,level", "action_columns": "dose"}
READING |= {"episode_column": "unit", "time_column": "when"}
START = datetime.datetime(2024, 1, 30, 13, 45)
ROWS = [
    {
        "unit": f"m{unit}",
        "when": START + datetime.timedelta(days=day),
        "region": region,
        "level": unit + day / 16,
        "dose": ["low", "mid", "high"][(unit + day) % 3],
        "reward": float(day),
        "p": 0.25 + day / 64,
    }
    for unit, region in [(2, "St. Louis, MO"), (10, "N")]
    for day in range(16)
]


@pytest.fixture
def load(tmp_path):
    def load(rows=ROWS, spelling="%Y-%m-%d %H:%M", csv=(), **options):
        pd.DataFrame(rows).to_csv(
            tmp_path / "log.csv", index=False, date_format=spelling, **dict(csv)
        )
        return load_dataset(tmp_path / "log.csv", **READING | options)

    return load


def changed(index, **cells):
    return [row | cells if number == index else row for number, row in enumerate(ROWS)]


def test_text_becomes_one_hot_codes_and_choices(load):
    data = load(propensity_column="p")
    assert data.observations[[0, 15]].tolist() == [[0, 1, 2], [1, 0, 10]]
    assert [data.table.action_labels[a] for a in data.actions[:3]] == ["high", "low", "mid"]
    assert data.propensities[[0, 1, 15]].tolist() == [0.25, 0.265625, 0.25]
    assert not data.notes


@hypothesis.settings(suppress_health_check=[hypothesis.HealthCheck.function_scoped_fixture])
@hypothesis.given(st.permutations(range(len(ROWS))))
def test_the_order_of_rows_makes_no_difference(load, order):
    data = load([ROWS[index] for index in order])
    assert data.digest() == load().digest()
    assert [order[row] for row in data.rows[:2]] == [0, 1]  # messages name the file's rows


@pytest.mark.parametrize(
    "spelling",
    [
        *["%d.%m.%Y %H:%M", "%d/%m/%Y", "%m/%d/%Y %I:%M %p", "%-m/%-d/%y", "%d/%m/%y", "%y-%m-%d"],
        *[
            "%Y/%m/%d",
            "%Y%m%d",
            "%d %b %Y",
            "%B %-d, %Y",
            "%a, %d %b %Y %H:%M:%S +0100",
            "%d-%b-%y",
        ],
        *["%Y-%m-%dT%H:%M:%S.%fZ", "%s"],
    ],
)
def test_dates_as_people_spell_them_give_the_same(load, spelling):
    data = load(ROWS[::-1], spelling, {"sep": ";", "decimal": ","})
    assert (data.digest(), data.notes) == (load().digest(), [])


def test_a_date_and_a_time_of_day_may_be_two_columns(load):
    rows = [row | {"day": row["when"].date(), "hour": f"{row['when']:%H:%M}"} for row in ROWS]
    assert load(rows[::-1], time_column="day,hour").digest() == load().digest()


@pytest.mark.parametrize(
    ("rows", "spelling", "options", "message"),
    [
        (
            ROWS[2:5] + changed(5, when=START.replace(month=3, day=1))[5:6],
            "%d/%m/%Y",
            {},
            "which number is the day",
        ),
        (ROWS, "%d %b", {}, "'30 Jan', which is no date with a year"),
        (changed(3, when="soon"), None, {}, "'soon', which is no date"),
        (changed(3, when=None), None, {}, "when is empty in row 4 "),
        (changed(3, level="offline"), None, {}, "level is 'offline', not a number, in row 4 "),
        (changed(3, level="offline"), None, {"fill_missing": "mean"}, "'offline', not a number"),
        (changed(3, level=None), None, {}, "level is empty in row 4 .*--fill_missing=previous"),
        (changed(3, region=""), None, {}, "region is empty in row 4 .*--fill_missing"),
        (changed(3, dose=""), None, {"fill_missing": "mean"}, r"dose is empty in row 4 [^-]*$"),
        (changed(3, reward=None), None, {"fill_missing": "mean"}, "reward is empty in row 4 "),
        (changed(3, dose="2"), None, {}, "'2', a number among text, in row 4 .*--category_columns"),
        ([x | {"level": f"{300 * x['level']:,}"} for x in ROWS[8:]], None, {}, "no thousands sep"),
        (changed(3, p=25), None, {"propensity_column": "p"}, "p is 25 in row 3 .*percentages"),
        (
            [row | {"level": f"{row['level']} kg"} for row in ROWS],
            None,
            {},
            "looks like a quantity",
        ),
        ([ROWS[0] | {"region": f"r{i}"} for i in range(1_001)], None, {}, "may have 1,000"),
        ([row | {"level": None} for row in ROWS], None, {"fill_missing": "mean"}, "every row"),
        (sorted(ROWS, key=lambda r: r["when"]), None, {"episode_column": ""}, "--episode_column"),
        (ROWS, None, {"action_columns": "dose,p", "num_actions": 3}, "does not apply"),
        (sorted(ROWS, key=lambda row: row["when"]), None, {"time_column": ""}, "--time_column"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_the_cause_and_the_flag(load, rows, spelling, options, message):
    with pytest.raises(DatasetError, match=message):
        load(rows, spelling, **options)


def test_units_one_after_another_need_no_flag(load):
    assert load(episode_column="").digest() == load().digest()


def test_numbers_can_be_declared_labels(load):
    data = load(changed(3, dose="2"), category_columns="dose,level")
    assert data.table.action_labels == ["2", "high", "low", "mid"]
    assert data.observations.shape[1] == 2 + 32


def test_letter_case_makes_no_other_label(load):
    data = load(changed(3, dose="HIGH ", region="st. louis, mo"))
    assert (data.digest(), data.table) == (load().digest(), load().table)


def test_a_first_row_of_labels_is_not_taken_for_units(load):
    rows = [row | {"reward": 1} for row in ROWS]
    assert len(load(rows, observation_columns="region")) == 30


def test_repeated_rows_are_dropped_and_other_repeated_times_reported(load):
    assert load([*ROWS, ROWS[4]]).digest() == load().digest()
    [note] = load([*ROWS, ROWS[4] | {"level": 9}]).notes
    assert "when repeats inside an episode, in 1 of the rows (from 0): 32." in note


def test_a_long_gap_cuts_an_episode(load):
    data = load(ROWS[:4] + ROWS[9:])
    assert data.episode_lengths.tolist() == [4, 7, 16]
    assert "up to 6 times its usual step, after 1 of the rows (from 0): 3." in data.notes[0]


@pytest.mark.parametrize("gap", ["", "NaN", "N/A", "null"])
def test_gaps_are_filled_from_the_past_of_their_own_episode(load, gap):
    rows = [row | {"level": gap} if index in (1, 2, 16) else row for index, row in enumerate(ROWS)]
    mean = np.mean([row["level"] for row in rows if row["level"] != gap])
    data = load(rows[::-1], fill_missing="previous")
    assert data.observations[[0, 1, 2, 3, 15], 2] == pytest.approx([2, 2, 2, 2 + 3 / 16, mean])
    assert data.notes[0].startswith("3 gaps were filled")
    assert load(rows, fill_missing="mean").observations[[1, 15], 2] == pytest.approx([mean] * 2)


def test_filling_takes_a_logged_next_observation_and_leaves_the_callers_arrays():
    seen, later = np.float32([1, np.nan, np.nan, 4]), np.float32([2, np.nan, np.nan, np.nan])
    log = {"obs": seen, "next_obs": later, "action": [0.5] * 4, "episode": [0] * 4}
    data = load_dataset(log, fill_missing="previous")
    assert data.observations[:, 0].tolist() == [1, 2, 2, 4]
    assert data.next_observations[:, 0].tolist() == [2, 2, 4, 4]
    assert np.isnan(seen).sum() == 2


SOURCES = {
    "pandas": pd.DataFrame,
    "pandas with an index": lambda rows: pd.DataFrame(rows).set_index(["unit", "when"]),
    "pandas with categories": lambda rows: pd.DataFrame(rows).astype({"dose": "category"}),
    "polars": pl.DataFrame,
    "polars with categories": lambda rows: pl.DataFrame(rows).cast({"dose": pl.Categorical}),
    "lazy polars": pl.LazyFrame,
    "arrow": pa.Table.from_pylist,
    "arrays": lambda rows: {k: v.to_numpy() for k, v in pd.DataFrame(rows).items()},
}


@pytest.mark.parametrize("source", SOURCES)
def test_frames_give_the_same(load, source):
    rows = changed(3, level=None, region=None)[::-1]
    data = load_dataset(SOURCES[source](rows), **READING, fill_missing="previous")
    expected = load(rows, fill_missing="previous")
    assert (data.digest(), data.table, data.notes) == (
        expected.digest(),
        expected.table,
        expected.notes,
    )


def test_a_stray_word_in_a_frame_is_named():
    with pytest.raises(DatasetError, match="level is 'off', not a number, in row 4 "):
        load_dataset(pd.DataFrame(changed(3, level="off")), **READING)


def test_json_lines_and_shards_with_their_own_labels_give_the_same(load, tmp_path):
    (tmp_path / "shards").mkdir()
    lines = [json.dumps(row, default=str) + "\n" for row in ROWS]
    (tmp_path / "shards/b.jsonl").write_text("".join(lines[:20]) + "\n")
    (tmp_path / "shards/a.jsonl.gz").write_bytes(gzip.compress("".join(lines[20:]).encode()))
    with pytest.raises(DatasetError, match=r"region is text in only one .*--category_columns"):
        load_dataset(tmp_path / "shards", **READING)  # as N alone reads as "no"
    data = load_dataset(tmp_path / "shards", **READING, category_columns="region")
    assert data.digest() == load().digest()
    (tmp_path / "nested.jsonl").write_text('{"obs": {"a": 1, "b": [2, 3]}, "action": 0.5}\n' * 2)
    assert load_dataset(tmp_path / "nested.jsonl").observations.tolist() == [[1, 2, 3]]


def test_robomimics_groups_are_episodes(tmp_path):
    with h5py.File(tmp_path / "demos.hdf5", "w") as file:
        file["mask/train"] = np.array([b"demo_2"])
        for number, length in [(10, 3), (2, 4)]:
            demo, steps = file.create_group(f"data/demo_{number}"), np.arange(length + 1.0)
            for name, part in [("obs", slice(-1)), ("next_obs", slice(1, None))]:
                demo[f"{name}/robot0_eef_pos"] = np.c_[steps, -steps][part]
                demo[f"{name}/object"] = np.full((length, 1), number)
                demo[f"{name}/agentview_image"] = np.zeros((length, 8, 8, 3), np.uint8)
            demo["states"], demo["actions"] = np.zeros((length, 5)), np.c_[steps, steps][1:] / 9
            demo["rewards"] = demo["dones"] = 1 * (steps[1:] >= length - 1)
    data = load_dataset(tmp_path / "demos.hdf5")
    assert data.episode_lengths.tolist() == [4, 3]
    assert (data.observations[4].tolist(), data.next_observations[4].tolist()) == (
        [10, 0, 0],
        [10, 1, -1],
    )
    assert np.flatnonzero(data.terminals).tolist() == [3, 6]
    assert "Images such as" in data.notes[0]


@pytest.mark.parametrize(
    "mask",
    [
        lambda dose: {"action_mask": f"{dose}|LOW"},
        lambda dose: {"action_mask": str([dose, "low"])},
        lambda dose: {f"action_mask_{x}": x in (dose, "low") for x in ("low", "mid", "high")},
    ],
)
def test_masks_go_by_label(load, mask):
    masks = load([row | mask(row["dose"]) for row in ROWS]).action_masks
    assert masks[0].tolist() == [[True, True, False], [False, True, False]]  # high, low, mid


def test_a_mask_that_does_not_fit_is_refused_if_named_and_else_reported(load):
    for cell, message in [
        ("[1, 1, 1]", "must list the legal ones"),
        ("low", "rules out the action"),
    ]:
        rows = [row | {"action_mask": cell} for row in ROWS]
        assert (data := load(rows)).action_masks is None
        assert message in data.notes[0]
        with pytest.raises(DatasetError, match=message):
            load(rows, action_mask_columns="action_mask")


def test_one_step_decisions_need_no_units(load):
    data = load(episode_column="", max_episode_steps=1)
    assert (len(data), data.terminals.all()) == (32, True)


@pytest.mark.parametrize("states", [3, 10**6])
def test_fingerprints_tell_shared_episodes_from_chance(states):
    def log(seed):
        draws = np.random.default_rng(seed).integers(states, size=(2, 6_000))
        return load_dataset(
            {"obs": draws[0], "action": draws[1] % 2, "done": np.arange(6_000) % 60 == 59}
        )

    trained, held = split_episodes(log(0), 0.3)
    assert (trained.ends.sum(), held.ends.sum(), len(held)) == (70, 30, 1_800)
    known = fingerprints(trained)
    assert [shares_rows(each, known) for each in (held, log(1))] == [False, False]
    assert all(shares_rows(each, known) for each in (log(0), split_episodes(trained, 0.1)[1]))


@pytest.mark.parametrize("states", [100, 10**6])
def test_fingerprints_of_one_step_decisions_hold_in_any_order(states):
    def log(seed, rows=slice(None)):
        draws = np.random.default_rng(seed).integers([[states], [30], [2], [2]], size=(4, 2_000))
        columns = dict(zip(["obs_a", "obs_b", "action", "reward"], draws[:, rows], strict=True))
        return load_dataset(columns, max_episode_steps=1)

    known = fingerprints(log(0, np.random.default_rng(0).permutation(2_000)[:1_600]))
    assert [shares_rows(log(seed), known) for seed in range(20)] == [True] + [False] * 19


@pytest.mark.parametrize(
    ("one", "other", "count", "warned"),
    [
        ("Z\u00fcrich", "Zu\u0308rich", 2, False),
        ("north", "\uff4eorth", 2, False),
        ("north", "north.", 3, True),
        ("north east", "North-East", 3, True),
        ("grade A", "grade A-", 3, False),
        ("1.5 mg", "15 mg", 3, False),
    ],
)
def test_labels_that_look_alike_are_one_or_are_named(load, caplog, one, other, count, warned):
    data = load([ROWS[0] | {"region": one}, ROWS[1] | {"region": other}, *ROWS[16:]])
    assert len(data.table.columns[0].labels) == count
    assert ("count as two labels" in caplog.text) == warned


def test_a_limit_of_one_step_wins_over_ids(load):
    assert load(max_episode_steps=1).terminals.tolist() == [True] * 32


def test_files_that_overlap_in_time_are_units(tmp_path):
    for name, times in [("a", [4, 2, 0]), ("b", [1, 3, 5])]:
        rows = "".join(f"{time},{time},0.5\n" for time in times)
        (tmp_path / f"{name}.csv").write_text(f"t,obs,action\n{rows}")
    data = load_dataset(tmp_path, time_column="t")
    assert data.next_observations[:, 0].tolist() == [2, 4, 3, 5]


@pytest.mark.parametrize(
    ("cells", "columns", "expected"),
    [
        (["31.01", "01.02"], "t", "no date with a year"),
        (["999", "1,000"], "t", "two readings"),
        (["2024-02-01;9", "2024-01-31;23", "2024-02-01;10"], "t;hour", [1, 0, 2]),
        (["10;0", "9;23", "9;8"], "t;hour", [2, 1, 0]),
        ([f"{START + datetime.timedelta(days=d):%d/%m/%y}" for d in (300, 0, 29)], "t", [1, 2, 0]),
    ],
)
def test_other_times_are_sorted_or_refused(tmp_path, cells, columns, expected):
    (tmp_path / "log.csv").write_text(
        f"obs;action;{columns}\n" + "".join(f"1;0;{c}\n" for c in cells)
    )
    options = {"time_column": columns.replace(";", ","), "max_episode_steps": 1}
    if isinstance(expected, str):
        with pytest.raises(DatasetError, match=expected):
            load_dataset(tmp_path / "log.csv", **options)
    else:
        assert load_dataset(tmp_path / "log.csv", **options).rows.tolist() == expected


@pytest.mark.parametrize(
    "extra",
    [
        {"timestamp": np.array([{}, {}, {}])},
        {"time": np.zeros((3, 2))},
        {"action_mask": np.ones(4)},
        {"action_mask": np.array([None] * 3)},
        {"action_mask": np.full((3, 2), np.nan)},
    ],
    ids=str,
)
def test_an_entry_with_only_the_name_of_a_time_or_a_mask_refuses_no_file(tmp_path, extra):
    log = {"obs": np.arange(3), "action": np.array([0, 1, 0])}
    np.savez(tmp_path / "log.npz", **log, **extra)
    for source in log | extra, tmp_path / "log.npz":
        assert load_dataset(source).digest() == load_dataset(log).digest()


def test_a_missing_list_is_filled():
    frame = pa.table({"obs": [[1, 2], None, [5, 6]], "action": [0.5] * 3})
    assert load_dataset(frame, fill_missing="previous").observations.tolist() == [[1, 2]] * 2
