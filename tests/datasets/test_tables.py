"""CSV as people and spreadsheets save it, and Parquet."""

import duckdb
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
        (CLEAN.replace("-4", "NaN"), {}, "reward is nan in row 4 "),
        (CLEAN.replace("1400", '"1,400"'), {}, "'1,400'.*thousands.* row 5 "),
        (CLEAN.replace("1400", "1,400"), {}, "more cells than names in row 5 "),
        (CLEAN.replace(",0.5,-5,0", ""), {}, "action_valve is empty in row 5 "),
        (CLEAN.replace("action_valve", "valve"), {}, "no actions among.*'valve'.*action_columns"),
        (CLEAN.replace("state_flow", "state_level"), {}, "Two columns are called"),
        (CLEAN, {"reward_column": "rewrad"}, "'rewrad'.*Did you mean reward"),
        (SAVED["lists"].replace("[2 13]", "[2]"), {}, "as long as the first, in row 4 "),
        (CLEAN.encode("utf-16"), {}, "UTF-8"),
        (HEADER, {}, "no rows"),
        ("", {}, "empty"),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_a_fault_is_named_with_its_row(load, text, options, message):
    with pytest.raises(DatasetError, match=f"log.csv: .*{message}"):
        load(text, **options)
