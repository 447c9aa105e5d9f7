"""Rows are paired only with their true successors, whatever the times, ids and files look like."""

import datetime
import json

import numpy as np
import pandas as pd
import pytest

from tfrl import DatasetError, load_dataset

START = pd.Timestamp("2024-01-01 08:00")


def steps(*lengths, base=0, **columns):
    """A true next observation is the observation plus 1. Columns are functions of episode, step."""
    rows = [(e, t) for e, length in enumerate(lengths) for t in range(length)]
    table = pd.DataFrame({"obs": [base + 100 * e + t for e, t in rows]})
    own = {name: [column(e, t) for e, t in rows] for name, column in columns.items()}
    return table.assign(action=table.obs / 7, reward=1, **own)


def check(data, *lengths):
    assert ((data.next_observations - data.observations)[~data.terminals] == 1).all()
    assert sorted(data.episode_lengths) == sorted(lengths)


def minutes(count):
    return START + pd.Timedelta(minutes=count)


def folder(path, *tables):
    for number, table in enumerate(tables):
        table.to_csv(path / f"{number}.csv", index=False)
    return path


ORDERS = {
    "stacked": lambda table: table,
    "newest first": lambda table: table[::-1],
    "interleaved": lambda table: table.iloc[np.argsort(table.obs % 100, stable=True)],
    "shuffled": lambda table: table.sample(frac=1, random_state=0),
}
CLOCKS = {
    "step": lambda e, t: t,
    "timestep": lambda e, t: 5 * t + 5,
    "time": lambda e, t: 0.02 * t,
    "timestamp": lambda e, t: minutes(10 * t + e),
}


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("clock", CLOCKS)
def test_a_clock_orders_the_rows_of_each_id(clock, order, named):
    table = ORDERS[order](steps(9, 12, 7, episode=lambda e, t: f"u{e}", **{clock: CLOCKS[clock]}))
    named |= (clock, order) == ("time", "newest first")  # or it may be a countdown
    check(load_dataset(table, time_column=clock * named), 9, 12, 7)


@pytest.mark.parametrize("order", ["stacked", "newest first"])
@pytest.mark.parametrize("ids", [{}, {"episode": lambda e, t: e % 2}])
@pytest.mark.parametrize(
    ("clock", "named"), [("step", False), ("step", True), ("time", False), ("time", True)]
)
def test_a_count_that_restarts_ends_an_episode(clock, named, ids, order):
    table = ORDERS[order](steps(9, 12, 7, 9, 8, **ids, **{clock: CLOCKS[clock]}))
    named |= (clock, order) == ("time", "newest first")
    check(load_dataset(table, time_column=clock * named), 9, 12, 7, 9, 8)
    assert len(load_dataset(table.drop(columns=[*ids]), reading_version=1)) == 44


def test_interleaved_units_without_ids_are_refused_with_the_cure():
    table = ORDERS["interleaved"](steps(6, 6, 6, machine=lambda e, t: e, step=CLOCKS["step"]))
    with pytest.raises(DatasetError, match="--episode_column"):
        load_dataset(table)
    with pytest.raises(DatasetError, match="--episode_column='machine'"):
        load_dataset(table.drop(columns="step"))
    check(load_dataset(table, episode_column="machine"), 6, 6, 6)


@pytest.mark.parametrize("name", ["t", "time", "step", "day"])
@pytest.mark.parametrize("draw", ["random", "binary", "whole"])
def test_a_column_with_only_the_name_of_a_time_changes_nothing(name, draw):
    random, table = np.random.default_rng(0), steps(40, 50, episode=lambda e, t: e)
    noise = random.random(90) if draw == "random" else random.integers(len(draw) - 4, size=90) * 3
    data = load_dataset(table.assign(**{name: noise}))
    assert (data.digest(), data.times) == (load_dataset(table).digest(), None)


def days(count):
    return str((START + pd.Timedelta(days=count)).date())


NO_CLOCKS = {
    "countdown": lambda e, t: 39 - t,
    "cooling": lambda e, t: 90 - t / 2,
    "heating": lambda e, t: 20 + t + (0, 1, -1, 0, 2)[t % 5],
    "hour of a shift": lambda e, t: (t + 8) % 24,
    "hour and minute": lambda e, t: 800 + t // 12 * 100 + t % 12 * 5,
    "duration": lambda e, t: 5 + 37 * t % 53,
}


@pytest.mark.parametrize("name", ["t", "T", "time"])
@pytest.mark.parametrize("kind", NO_CLOCKS)
@pytest.mark.parametrize(
    "dates", [{}, {"timestamp": CLOCKS["timestamp"]}, {"date": lambda e, t: days(t // 24)}]
)
def test_measurements_neither_order_nor_cut(name, kind, dates):
    table = steps(24, 40, episode=lambda e, t: e, **{name: NO_CLOCKS[kind]}, **dates)
    check(load_dataset(table), 24, 40)


@pytest.mark.parametrize(
    "columns",
    [
        {"day": lambda e, t: t % 7},
        {"day": lambda e, t: t % 31 + 1},
        {"day": lambda e, t: t % 7, "ts": lambda e, t: days(t)},
        {"date": lambda e, t: days(t // 24), "hour": lambda e, t: (t + 6) % 24},
        {"date": lambda e, t: days(t), "step": lambda e, t: 47 - t},
        {"timestamp": lambda e, t: minutes(5 * t).strftime("%Y%m%d%H%M")},
        {"date": lambda e, t: 202001 + t // 12 * 100 + t % 12},
    ],
)
def test_a_calendar_leaves_an_ordered_episode_whole(columns):
    check(load_dataset(steps(48, **columns)), 48)


@pytest.mark.parametrize("named", ["", "date"])
@pytest.mark.parametrize(
    ("marks", "limit"),
    [
        ({"truncated": lambda e, t: t == 19}, None),
        ({"is_first": lambda e, t: not t}, None),
        ({}, 20),
    ],
)
def test_dates_that_go_back_only_between_episodes_keep_their_order(marks, limit, named):
    table = steps(20, 20, 20, date=lambda e, t: days((0, 50, 35)[e] + t), **marks)
    check(load_dataset(table, max_episode_steps=limit, time_column=named), 20, 20, 20)


def test_a_count_that_stays_at_its_start_marks_episodes_of_one_step():
    check(load_dataset(steps(9, 1, 1, 12, step=CLOCKS["step"])), 9, 1, 1, 12)


def test_dates_that_repeat_evenly_need_ids():
    table = ORDERS["interleaved"](steps(6, 6, 6, env=lambda e, t: e, date=lambda e, t: days(t)))
    with pytest.raises(DatasetError, match="--episode_column"):
        load_dataset(table)
    check(load_dataset(table, episode_column="env"), 6, 6, 6)


@pytest.mark.parametrize("dates", [(0, 1, 2, 5, 6), (0, 31, 60, 91, 121)])
def test_numbered_units_go_on_through_files_of_one_date_each(tmp_path, dates):
    table = steps(5, 5, 5, store=lambda e, t: e + 1, date=lambda e, t: days(dates[t]))
    path = folder(tmp_path, *(rows for _, rows in table.groupby("date")))
    check(load_dataset(path, episode_column="store", time_column="date"), 5, 5, 5)


def test_a_late_row_is_not_midnight():
    table = steps(30, when=lambda e, t: minutes(10 * t).strftime("%H:%M"))
    late = table.iloc[[*range(3), *range(4, 20), 3, *range(20, 30)]]
    check(load_dataset(late, time_column="when"), 30)


def test_steps_left_are_not_the_newest_first():
    check(load_dataset(steps(6, 6, t=lambda e, t: 5 - t, done=lambda e, t: t == 5)), 6, 6)


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(
    "clock",
    [
        lambda file, e, t: t,
        lambda file, e, t: minutes(100 * e + 10 * t + 3 * file),
        lambda file, e, t: minutes(1440 * file + 100 * e + 10 * t),
    ],
    ids=["steps", "sites", "days"],
)
def test_files_that_each_count_episodes_from_zero_are_kept_apart(tmp_path, clock, named):
    tables = [
        steps(5, 6, base=1000 * f, episode=lambda e, t: e, time=lambda e, t, f=f: clock(f, e, t))
        for f in range(3)
    ]
    data = load_dataset(folder(tmp_path, *tables), time_column="time" * named)
    check(data, *[5, 6] * 3)
    assert len(set(data.units)) == 6


@pytest.mark.parametrize("name", ["episode", "customer"])
@pytest.mark.parametrize("split", ["by time", "at random"])
def test_units_go_on_from_one_file_to_another(tmp_path, name, split):
    table = steps(12, 12, 12, time=lambda e, t: minutes(t), **{name: lambda e, t: e})
    first = table.obs % 100 < 6 if split == "by time" else np.random.default_rng(0).random(36) < 0.5
    path = folder(tmp_path, table[~first], table[first])
    data = load_dataset(path, time_column="time", episode_column=name)
    check(data, 12, 12, 12)
    assert len(set(data.units)) == 3


@pytest.mark.parametrize("marks", [{}, {"episode": lambda e, t: 0}, {"timeout": lambda e, t: 0}])
@pytest.mark.parametrize("jitter", [0, 4])
def test_files_of_a_day_each_are_kept_apart(tmp_path, marks, jitter):
    tables = [
        steps(
            8,
            base=100 * d,
            when=lambda e, t, d=d: minutes(1440 * d + 6 * t + t % 2 * jitter),
            **marks,
        )
        for d in (2, 0, 1)
    ]
    check(load_dataset(folder(tmp_path, *tables), time_column="when"), 8, 8, 8)


def test_irregular_events_and_a_late_outcome_stay_one_episode():
    gaps = np.random.default_rng(0).exponential(size=60).cumsum()
    check(load_dataset(steps(60, when=lambda e, t: gaps[t]), time_column="when"), 60)
    table = steps(12, when=lambda e, t: t + 90 * (t == 11), done=lambda e, t: t == 11)
    check(load_dataset(table, time_column="when"), 12)


IN_ANY_ORDER = [
    [f"2024-11-03 {x}" for x in ("01:05 EDT", "01:40 EDT", "01:10 EST", "01:45 EST")],
    [f"11/3/2024 {x}" for x in ("1:05 AM PDT", "1:40 AM PDT", "1:10 AM PST", "1:45 AM PST")],
    [f"27.10.2024 {x}" for x in ("02:05 CEST", "02:40 CEST", "02:10 CET", "02:45 CET")],
    [f"Sun Oct 27 {x} 2024" for x in ("01:05:00 BST", "01:40:00 BST", "01:10:00 GMT")],
    [f"2024-10-27 {x}" for x in ("02:05 UTC+2", "02:40 UTC+2", "02:10 UTC+1", "02:45 UTC+01:00")],
    [
        f"Sun Oct 27 2024 02:{x} (Central European Time)"
        for x in ("40:00 GMT+0200", "10:00 GMT+0100")
    ],
    ["11.2023", "12.2023", "01.2024", "02.2024"],
    [11.2023, 12.2023, 1.2024, 2.2024],
    ["11.23", "12.23", "01.24", "02.24"],
    ["2023.9", "2023.10", "2023.11", "2023.12", "2024.1"],
    ["11/2023", "12/2023", "01/2024", "02/2024"],
    ["Nov-23", "Dec-23", "Jan-24", "Feb-24"],
    ["Q3 2023", "Q4 2023", "Q1 2024", "Q2 2024"],
    ["2024-01-31 23:00", "2024-01-31 24:00", "2024-02-01 01:00"],
    ["22:00", "23:00", "24:00"],
    ["9:00:00", "18:00:00", "27:00:00", "36:00:00"],
    ["59:30", "59:50", "1:00:10", "1:00:30"],
    ["0 days 20:00:00", "1 days 06:00:00", "1 day, 16:00:00", "2 days"],
    ["45 min", "1h", "1h 15m", "PT1H30M"],
    [datetime.timedelta(hours=hours) for hours in (9, 18, 27)],
]
IN_FILE_ORDER = [
    ["23:40", "23:50", "00:00", "00:10"],
    ["10:00 PM", "11:00 PM", "12:00 AM", "1:00 AM"],
    [f"{hour % 24}:00" for hour in range(6, 60)],
    [f"2024-10-27 {x}" for x in ("01:50", "02:10", "02:30", "02:50", "02:10", "02:30", "02:50")],
]


@pytest.mark.parametrize("times", IN_ANY_ORDER + IN_FILE_ORDER, ids=lambda times: str(times[0]))
def test_times_get_their_true_order(times):
    table = steps(len(times), when=lambda e, t: times[t])
    for order in ["stacked", "newest first"] + ["shuffled"] * (times in IN_ANY_ORDER):
        check(load_dataset(ORDERS[order](table), time_column="when"), len(times))


@pytest.mark.parametrize(
    ("times", "cause"),
    [
        (["2024-01-01 10:00 IST", "2024-01-01 10:00 SGT"], "time zones IST, SGT"),
        (["23:50", "00:10", "23:40", "00:20", "23:30", "00:00"], "where midnight falls"),
        (["Jan-24", "Jan-25", "Jan-26"], "no date with a year"),
    ],
)
def test_times_whose_order_is_unknown_are_refused(times, cause):
    with pytest.raises(DatasetError, match=f"when .*{cause}"):
        load_dataset(steps(len(times), when=lambda e, t: times[t]), time_column="when")


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet", "frame", "arrays"])
def test_long_ids_and_labels_stay_distinct(tmp_path, kind):
    first = 2**63 + 10 if kind == "parquet" else 10**20
    table = steps(4, 4, 4, episode=lambda e, t: first + e, obs_shop=lambda e, t: first + t % 2)
    source = tmp_path / f"log.{kind}"
    if kind == "jsonl":
        source.write_text("\n".join(map(json.dumps, table.to_dict("records"))))
    elif kind in ("csv", "parquet"):
        getattr(table, f"to_{kind}")(source)
    else:
        source = table if kind == "frame" else table.to_dict("list")
    data = load_dataset(source, observation_columns="obs_shop", category_columns="obs_shop")
    assert (len(set(data.units)), data.observations.shape) == (3, (9, 2))
    if kind != "arrays":
        with pytest.raises(DatasetError, match=r"obs_shop .*--category_columns"):
            load_dataset(source, observation_columns="obs_shop")


def test_ids_that_have_lost_digits_are_refused():
    with pytest.raises(DatasetError, match=r"episode .*lost their last digits"):
        load_dataset(steps(4, 4, episode=lambda e, t: 1e19 + e))


@pytest.mark.parametrize("name", ["customer", "Patient ID", "user_id", "machine"])
def test_units_and_times_are_found_by_name(name):
    columns = {name: lambda e, t: f"c{e}", "date": lambda e, t: f"{t + 13}/01/2024"}
    data = load_dataset(steps(3, 2, **columns), max_episode_steps=1)
    assert data.units.tolist() == [0, 0, 0, 1, 1]
    assert ((data.times - data.times[0]) / 86_400).tolist() == [0, 1, 2, 0, 1]
    assert load_dataset(steps(3, 2, **{name: lambda e, t: "kg"})).units is None


def test_a_declared_limit_ends_episodes_beside_ids():
    data = load_dataset(steps(10, 7, episode=lambda e, t: e), max_episode_steps=5)
    check(data, 5, 5, 5, 2)
    assert len(set(data.units)) == 2


@pytest.mark.parametrize("extras", [{}, {"step_per_trajectory": 6, "action_dim": None, "size": 1}])
def test_done_and_terminal_are_told_apart_by_where_they_fall(extras):
    lengths = 6, 3, 6, 4, 6
    log = steps(*lengths, done=lambda e, t: t == lengths[e] - 1, terminal=lambda e, t: t == 5)
    arrays = dict(log.rename(columns={"obs": "state"}))
    data = load_dataset(arrays | extras)  # as SCOPE-RL has them
    assert data.observations[data.terminals, 0].tolist() == [102, 303]
    as_gym = load_dataset(log.assign(terminal=log.done & ~log.terminal))
    assert as_gym.digest() == data.digest()
    assert load_dataset(log, terminal_column="terminal").terminals.sum() == 3


def test_done_is_terminal_where_some_marked_ends_lack_it():
    log = steps(4, 4, 4, is_last=lambda e, t: t == 3, done=lambda e, t: (e, t) == (1, 3))
    assert load_dataset(log).terminals.sum() == 1


@pytest.mark.parametrize("name", ["customer", "machine_id"])
def test_units_that_follow_each_other_are_not_paired(name):
    check(load_dataset(steps(9, 12, 7, **{name: lambda e, t: f"u{e}"})), 9, 12, 7)
