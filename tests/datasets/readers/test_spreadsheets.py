"""CSV as people and spreadsheets save it, and Parquet."""

import gzip

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tfrl import DatasetError, load_dataset

CLEAN = """episode,state_level,state_flow,action_valve,reward,done
7,0.5,10.25,0.1,-1.5,0
7,0.75,11.5,0.2,-2,0
7,1,12,0.3,-3,1
8,2,13,0.4,-4,0
8,3,1400,0.5,-5,0
"""
HEADER, BODY = CLEAN.split("\n", 1)


@pytest.fixture
def load(tmp_path):
    def load(text, name="log.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_dataset(tmp_path / name, **options)

    return load


def test_usual_names_are_recognised(load):
    data = load(CLEAN)
    assert data.observations.tolist() == [[0.5, 10.25], [0.75, 11.5], [1, 12], [2, 13]]
    assert data.actions[:, 0] == pytest.approx([0.1, 0.2, 0.3, 0.4])
    assert data.terminals.tolist() == [False, False, True, False]
    assert data.episode_returns.tolist() == [-6.5, -9]


SAVED = {
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "Windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "capitals and spaces": HEADER.title().replace("_", " ") + "\n" + BODY,
    "padding": CLEAN.replace(",", ", "),
    "a title": "Plant 7\n\n" + CLEAN,
    "a title in a spreadsheet": "Plant 7,,,,,\n,,,,,\n" + CLEAN,
    "a wide title": "Plant,7,exported,2024-01-01,by,night shift\n" + CLEAN,
    "dates for episodes": CLEAN.replace(",", ";").replace(".", ",").replace("\n7", "\n1.3.2024"),
    "empty rows": CLEAN.replace("\n8,2", "\n\n,,,,,\n8,2") + ",,,,,\n\n",
    "an index": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "words for flags": CLEAN.replace(",0\n", ",FALSE\n").replace(",1\n", ",True\n"),
    "names for episodes": CLEAN.replace("\n7,", "\nmon,").replace("\n8,", "\ntue,"),
    "separators at the ends": HEADER + "\n" + BODY.replace("\n", ",\n", 3),
    "a name over two lines": CLEAN.replace("state_flow", '"state_flow\n[l/s]"'),
    "old line ends": CLEAN.replace("\n", "\r"),
    "typeset minus signs": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "bars": CLEAN.replace(",", "|"),
    "lists": 'episode,obs,action,reward,done\n7,"[0.5, 10.25]",[0.1],-1.5,0\n'
    "7,[ 0.75 11.5],[0.2],-2,0\n7,[1 12],[0.3],-3,1\n8,[2 13],[0.4],-4,0\n8,[3 1.4e3],[0.5],-5,0",
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_really_saved_gives_the_same(load, way):
    assert load(SAVED[way], "it's [1].csv").digest() == load(CLEAN).digest()


def test_parquet_shards_give_the_same(load, tmp_path):
    expected = load(CLEAN).digest()
    (tmp_path / "shards").mkdir()
    table = duckdb.read_csv(str(tmp_path / "log.csv"))
    table = table.select("[state_level, state_flow] AS obs, * EXCLUDE (state_level, state_flow)")
    table.limit(2).write_parquet(str(tmp_path / "shards/part-9.parquet"))
    table.limit(3, offset=2).write_parquet(str(tmp_path / "shards/part-10.parquet"))
    assert load_dataset(tmp_path / "shards").digest() == expected
    table.select("* EXCLUDE (reward)").write_parquet(str(tmp_path / "shards/part-11.parquet"))
    with pytest.raises(DatasetError, match=r"part-11.parquet has the rewards \[\]"):
        load_dataset(tmp_path / "shards")


def test_flags_name_other_columns(load):
    text = 'batch,T tank,"T pipe [K]"" --",valve,profit,stop\n' + BODY
    names = {"action_columns": "Valve", "reward_column": "profit", "terminal_column": "stop"}
    for observations in ("T *", 'T tank, T pipe [K]" --'):
        data = load(text, observation_columns=observations, episode_column="batch", **names)
        assert data.digest() == load(CLEAN).digest()


def test_columns_are_ordered_by_number_and_paired_by_name(load):
    data = load("obs_10,obs_2,next_obs_2,next_obs_10,action,action_prob\n1,2,3,4,0.5,1\n")
    assert (data.observations.tolist(), data.next_observations.tolist()) == ([[2, 1]], [[3, 4]])
    assert data.actions.tolist() == [[0.5]]
    text = "state_b,state_a,state_a_next,state_b_next,action\n1,2,3,4,0.5\n"
    for ending, options in [("_prime [m]", {}), ("_next", {"observation_columns": "state_*"})]:
        named = text.replace("_next", ending)
        data = load(
            named.replace("_a,", "_a [m],").replace("_b,", "_b [m],") if not options else named,
            **options,
        )
        assert (data.observations.tolist(), data.next_observations.tolist()) == ([[1, 2]], [[4, 3]])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN.replace("11.5", "offline"), {}, "state_flow is 'offline', not a number, in row 2 "),
        (CLEAN.replace("11.5", ""), {}, "state_flow is empty in row 2 "),
        (CLEAN.replace("-4", "NaN"), {}, "reward is empty in row 4 "),
        (CLEAN.replace("1400", '"1,400"'), {}, "'1,400'.*thousands.* row 5 "),
        (CLEAN.replace("1400", "1,400"), {}, "more cells than names in row 5 "),
        (CLEAN.replace(",0.5,-5,0", ""), {}, "fewer cells than names in row 5 "),
        (CLEAN.replace("action_valve", "valve"), {}, "no actions among.*'valve'.*action_columns"),
        (CLEAN.replace("state_flow", "state_level"), {}, "Two columns are called"),
        (CLEAN, {"reward_column": "rewrad"}, "'rewrad'.*Did you mean reward"),
        (SAVED["lists"].replace("[2 13]", "[2]"), {}, "as long as the first, in row 4 "),
        (CLEAN.encode() + b"\x81\x8d", {}, "UTF-8"),
        (CLEAN.replace("11.5", "F"), {}, "state_flow is 'F', not a number, in row 2 "),
        (CLEAN.replace("\n8,3", "\n,3"), {}, "episode is empty in row 5 "),
        (CLEAN.replace("-4", "-1e300"), {}, "reward is -1e.300 in row 4 .*float32"),
        (SAVED["decimal commas"].replace("1400", "1.200,5"), {}, "'1.200,5'.*thousands.* row 5 "),
        (SAVED["decimal commas"].replace("1400", "1.400"), {}, "is '1.400', among .* row 5 "),
        ("obs;action\n1;1\n1,400;0\n", {}, "'1,400', which has two readings.* row 2 "),
        ("obs;action\n[0,5 1,5];1\n[0,5 2,5];0\n", {}, "lists need decimal points.* row 1 "),
        ('obs,action,note\n1,1,a\n2,0,"5 in\n3,1,b\n', {}, "quote is not closed.* row 2 "),
        ("a;b;c\n0,1;0,2;0,3\n", {}, "no observations among 'a', 'b', 'c'"),
        (HEADER, {}, "no rows"),
        ("", {}, "empty"),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_a_fault_is_named_with_its_row(load, text, options, message):
    with pytest.raises(DatasetError, match=f"log.csv: .*{message}"):
        load(text, **options)


@pytest.mark.parametrize("before", [0, 2_100, 30_000])
@pytest.mark.parametrize(
    ("last", "good", "bad", "fault"),
    [
        ("reward", "5", "1,1,400,0.1,5", "more"),
        ("reward", "5", "1,0.1,5", "fewer"),
        ("note", "", "1,1,400,0.1,", "more"),
        ("note", "ok", "1,0.1,5", "fewer"),
    ],
)
def test_slipped_cells_are_refused_wherever_they_stand(load, before, last, good, bad, fault):
    row = f"1,2,0.1,{good}\n"
    text = f"obs_a,obs_b,action,{last}\n{row * before}{bad}\n{row * 3}"
    where = rf"row {before + 1:,} below the header \(line {before + 2:,}\)"
    with pytest.raises(DatasetError, match=f"{fault} cells than names in {where}"):
        load(text)


def test_the_decimal_mark_is_judged_over_the_whole_file(load):
    text = "obs;action\n1,250;1\n" + "2;0\n" * 30_000 + "0,5;1\n"
    assert load(text).observations[0] == 1.25
    with pytest.raises(DatasetError, match=r"'1.5', among .* row 30,003 "):
        load(text + "1.5;0\n")


@pytest.mark.parametrize("folder", ["seed=3", "site=south", "reward=9/a b", "[1]*?", "%41'é#"])
def test_the_folder_makes_no_difference(load, tmp_path, folder):
    expected = load(CLEAN)
    (tmp_path / folder).mkdir(parents=True)
    with (tmp_path / folder / "log.parquet").open("wb") as file:
        pq.write_table(duckdb.read_csv(str(tmp_path / "log.csv")).to_arrow_table(), file)
    for data in load_dataset(tmp_path / folder), load(CLEAN, f"{folder}/log.csv"):
        assert (data.digest(), data.columns) == (expected.digest(), expected.columns)
    with pytest.raises(DatasetError, match="more cells"):
        load(CLEAN.replace("1400", "1,400"), f"{folder}/log.csv")


def test_commas_in_every_cell_do_not_make_the_separator(load):
    data = load("state, m;action, %;reward\n0,5;1,5;2,5\n3,5;4,5;5,5\n")
    assert (data.observations.tolist(), data.episode_returns.tolist()) == ([[0.5]], [8])
    rows = np.arange(33).reshape(3, 11).tolist()
    text = "obs\taction\n" + "".join(f"{row}\t{row}\n" for row in rows)
    assert load(text, "log.tsv").actions.tolist() == rows[:2]


@pytest.mark.parametrize(
    "units", [",m,l/s,%,EUR,", "-,[m],[1/s],[1],[-],0/1", ",N,°C", "#,T,K,1,$,"]
)
def test_a_row_of_units_is_skipped_and_reported(load, caplog, units):
    assert load(f"{HEADER}\n{units}\n{BODY}").digest() == load(CLEAN).digest()
    assert caplog.text.count("skipped as units") == 1


@pytest.mark.parametrize(
    "row", ["7,offline,2,0.1,0,0", "7,1,1,n/a,1,1", "7,,,,,", "7,nan,nan,nan,,"]
)
def test_a_bad_first_row_is_not_taken_for_units(load, row):
    with pytest.raises(DatasetError, match="row 1 "):
        load(f"{HEADER}\n{row}\n{BODY}")


def test_packed_files_and_long_lists_are_read(load):
    packed = gzip.compress(CLEAN.encode())
    assert load(packed, "log.csv.gz").digest() == load(CLEAN).digest()
    with pytest.raises(DatasetError, match="not a whole gzip file"):
        load(packed[:-9], "log.csv.gz")
    data = load("obs,action\n" + f'"{[0.125] * 30_000}",1\n' * 2)
    assert data.observations.shape == (1, 30_000)


@pytest.fixture
def parquet(tmp_path):
    def parquet(columns, **options):
        pq.write_table(pa.table({"action": [0.5, 1.5]} | columns), tmp_path / "log.parquet")
        return load_dataset(tmp_path / "log.parquet", **options)

    return parquet


@pytest.mark.parametrize(
    "observations",
    [
        pa.array([[1, 2], [3, 4]], pa.list_(pa.uint8(), 2)),
        pa.array([[[1], [2]], [[3], [4]]], pa.large_list(pa.list_(pa.int64()))),
        pa.FixedShapeTensorArray.from_numpy_ndarray(np.array([[1.0, 2], [3, 4]])),
        pa.array(["[1, 2]", "[3, 4]"]).dictionary_encode(),
    ],
    ids=lambda array: str(array.type),
)
@pytest.mark.parametrize("episode", [["a", "a"], [[0], [0]], np.zeros(2, "datetime64[ns]")])
def test_parquet_types_give_the_same(parquet, observations, episode):
    data = parquet({"obs": observations, "episode": episode})
    assert (data.observations.tolist(), data.next_observations.tolist()) == ([[1, 2]], [[3, 4]])


@pytest.mark.parametrize(
    ("observations", "message"),
    [
        ([1, None], "empty in row 2"),
        ([[1, 2], [3, None]], "empty in row 2"),
        ([[1, 2], [3]], "as long as the first, in row 2"),
        ([[], []], "no numbers"),
        (["1", "high"], "'high', not a number, in row 2"),
        ([[{"x": 1}]] * 2, "must hold numbers"),
        ([b"\x89PNG"] * 2, "must hold numbers"),
        (np.zeros(2, "datetime64[s]"), "must hold numbers"),
    ],
)
def test_a_fault_in_parquet_is_named(parquet, observations, message):
    with pytest.raises(DatasetError, match=f"obs .*{message}"):
        parquet({"obs": observations})


@pytest.mark.parametrize(
    "flag", ["observation.state_is_pad", "observation.valid", "Observation Mask"]
)
def test_flags_that_join_by_their_stem_are_reported_with_the_cure(parquet, caplog, flag):
    columns = {"observation.state": [[1, 2], [3, 4]], flag: [False] * 2, "episode_index": [0, 0]}
    [note] = parquet(columns).notes
    assert flag in note
    assert note in caplog.text
    data = parquet(columns, observation_columns=note.split("--observation_columns=")[1])
    assert (data.observations.shape, data.notes) == ((1, 2), [])
