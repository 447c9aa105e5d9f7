"""Files as other tools write them, and files that try to read more than themselves."""

import json
import zipfile

import h5py
import numpy as np
import pandas as pd
import pytest

import tfrl
from tfrl import DatasetError, load_dataset
from tfrl.datasets.dataset import DatasetConfig
from tfrl.datasets.sources import read_dataset

TABLE = pd.DataFrame(
    {
        "episode": np.arange(12) // 4,
        "obs_°C": np.arange(12) / 4,
        "obs_city": np.resize(["Zürich", "São Paulo", "€"], 12),
        "action": np.resize(["off", "on"], 12),
        "reward": np.arange(12) % 5,
    }
)


def same(data, table=TABLE, **settings):
    expected = load_dataset(table, **settings)
    assert (data.digest(), data.table) == (expected.digest(), expected.table)


def save_workbook(path, **sheets):
    """The least that makes an .xlsx file, as no writer of those is a dependency."""

    def cell(value):
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{value}</t></is></c>'
        return f"<c><v>{value}</v></c>"

    with zipfile.ZipFile(path, "w") as file:
        names = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in sheets)
        links = "".join(
            f'<Relationship Id="{name}" Type="x/worksheet" Target="worksheets/{name}.xml"/>'
            for name in sheets
        )
        main = '<Relationship Id="a" Type="x/officeDocument" Target="xl/workbook.xml"/>'
        schema = "http://schemas.openxmlformats.org/officeDocument/2006/relationships/"
        for name, text in ("_rels/.rels", main), ("xl/_rels/workbook.xml.rels", links):
            file.writestr(
                name, f"<Relationships>{text}</Relationships>".replace('"x/', f'"{schema}')
            )
        file.writestr("xl/workbook.xml", f"<workbook><sheets>{names}</sheets></workbook>")
        for name, rows in sheets.items():
            cells = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
            sheet = f"<worksheet><sheetData>{cells}</sheetData></worksheet>"
            file.writestr(f"xl/worksheets/{name}.xml", sheet)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("name", ["log.csv", "log.jsonl", "log.json", "list.json"])
def test_excels_encodings_give_the_same(tmp_path, name, encoding):
    as_json = TABLE.to_json(orient="records", lines=name != "list.json", force_ascii=False)
    text = TABLE.to_csv(sep="\t") if name == "log.csv" else as_json
    (tmp_path / name).write_bytes(text.encode(encoding))
    same(load_dataset(tmp_path / name))


def test_a_workbook_is_read_from_the_sheet_with_the_log(tmp_path):
    rows = [["Plant 7"], list(TABLE), *TABLE.to_numpy().tolist(), ["Total", 1, "", "", 21]]
    save_workbook(path := tmp_path / "log.xlsx", notes=[["Read me"]], log=rows)
    same(load_dataset(path))
    same(load_dataset(tmp_path))
    save_workbook(path, january=rows, february=rows)
    with pytest.raises(DatasetError, match=r"january.*february"):
        load_dataset(path)
    path.write_text("no workbook")
    with pytest.raises(DatasetError, match="not a whole workbook"):
        load_dataset(path)


def test_notes_beside_a_folders_data_are_left(tmp_path):
    TABLE.to_csv(tmp_path / "log.csv")
    (tmp_path / "about.json").write_text('{"plant": 7}')
    same(load_dataset(tmp_path))


@pytest.mark.parametrize("total", ["Total,9,x,on,21", "Grand total:,,,,21", ",,SUM,,21\nMean,,,,2"])
def test_rows_of_totals_are_dropped(tmp_path, total):
    lines = TABLE.to_csv(index=False).splitlines()
    lines.insert(5, "Subtotal,,,,6")
    (tmp_path / "log.csv").write_text("\n".join([*lines, total]), "utf-8")
    same(load_dataset(tmp_path / "log.csv"))


def test_a_frames_total_is_dropped_but_a_label_called_total_is_not(tmp_path):
    frame = TABLE.copy()
    frame.loc["Total"] = TABLE.sum(numeric_only=True)
    same(load_dataset(frame))
    labelled = pd.DataFrame({"obs": ["total", "partial", "total"], "action": [0, 1, 0]})
    labelled.to_csv(tmp_path / "log.csv", index=False)
    for source in labelled, tmp_path / "log.csv":
        assert load_dataset(source).episode_lengths.tolist() == [3]


@pytest.mark.parametrize(
    "labels", [["Good"] * 8 + ["Average"] * 4, ["top5", "mean", "max"] * 4, ["poor", "average"] * 6]
)
def test_steps_labelled_like_totals_are_kept(tmp_path, labels):
    table = TABLE.assign(obs_gap=[1, None, 2] * 4)
    table.set_axis(labels).rename_axis("grade").to_csv(tmp_path / "log.csv")
    same(load_dataset(tmp_path / "log.csv", fill_missing="mean"), table, fill_missing="mean")


def test_a_total_in_an_unused_column_of_parquet_is_dropped(tmp_path):
    table = pd.concat([TABLE.assign(name="step"), TABLE[-1:].assign(name="Total", reward=21)])
    table.to_parquet(tmp_path / "log.parquet", index=False, row_group_size=5)
    same(load_dataset(tmp_path / "log.parquet"))


def test_printed_objects_may_be_empty_or_hold_nan():
    cells = ["{}", "{'a': 1, 'nan': nan}", "{'a': np.float64(5.0), 'nan': 7}"]
    data = load_dataset(pd.DataFrame({"obs": cells, "action": 1, "done": 1}), fill_missing="mean")
    assert data.observations.tolist() == [[3, 7], [1, 7], [5, 7]]


@pytest.mark.parametrize(
    "form", ["json.csv", "python.csv", "struct.parquet", "json.parquet", "frame"]
)
@pytest.mark.parametrize("names", ["context*", "context", "context.city,context.body.*"])
def test_objects_in_cells_are_read_as_in_json_lines(tmp_path, form, names):
    contexts = [{"city": "abc"[i % 3], "body": {"age": 20 + i, "size": [i, 1]}} for i in range(12)]
    table = TABLE[["episode", "action", "reward"]].assign(context=contexts)
    table.to_json(tmp_path / "log.jsonl", orient="records", lines=True)
    source = table.assign(context=[*map(json.dumps, contexts)]) if "json" in form else table
    if form != "frame":
        getattr(source, f"to_{form.split('.')[1]}")(source := tmp_path / form)
    data = load_dataset(source, observation_columns=names)
    assert data.observations[1].tolist() == [0, 1, 0, 21, 1, 1]
    same(data, tmp_path / "log.jsonl", observation_columns=names)


def test_odd_names_bands_and_words_for_gaps(tmp_path):
    table = TABLE.assign(**{"Vibration, mm/s": 0.5, "band": pd.cut(np.arange(12), 3)})
    assert load_dataset(table, observation_columns="band,Vibration, mm/s").observations.shape == (
        9,
        4,
    )
    fine = pd.DataFrame({"obs": pd.cut(np.arange(40), 20), "action": 0.5})
    fine.to_csv(tmp_path / "bands.csv")
    same(load_dataset(tmp_path / "bands.csv"), fine)
    rows = [{"obs": value, "action": 0.5} for value in (1.5, "n/a", 3, 4)]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    data = load_dataset(tmp_path / "log.jsonl", fill_missing="previous")
    assert data.observations[:, 0].tolist() == [1.5, 1.5, 3]


def closed(action, reward=None, done=(None, None), ids=True):
    """Three episodes of four steps, each with a row for its final observation."""
    rows = [
        {"episode": e, "obs": 10 * e + t, "action": action[t % 2], "reward": 1, "done": 0}
        | ({"done": done[0] or 0} if t == 3 else {})
        | ({"action": None, "reward": reward, "done": done[1]} if t == 4 else {})
        for e in range(3)
        for t in range(5)
    ]
    return pd.DataFrame(rows).drop(columns=[] if ids else "episode")


@pytest.mark.parametrize("action", [(0, 1), (0.5, 1.5), ("low", "high")])
@pytest.mark.parametrize("done", [(None, None), (1, None), (0, 1), (1, 1)])
@pytest.mark.parametrize("ids", [True, False])
def test_a_closing_row_is_the_next_observation_of_the_row_before(tmp_path, action, done, ids):
    (table := closed(action, done=done, ids=ids)).to_csv(tmp_path / "log.csv", index=False)
    data = load_dataset(tmp_path / "log.csv")
    assert (data.next_observations - data.observations).ravel().tolist() == [1] * 12
    assert (data.episode_returns.tolist(), data.terminals.sum()) == ([4] * 3, 3 * any(done))
    same(data, table, fill_missing="")


def test_closing_rows_in_a_file_for_each_episode(tmp_path):
    for number, part in closed((0, 1), reward=7).groupby("episode"):
        part.drop(columns=["episode", "done"]).to_csv(tmp_path / f"{number}.csv")
    same(load_dataset(tmp_path), closed((0, 1)))


def test_a_missing_action_that_closes_nothing_is_refused():
    table = closed((0, 1))
    table.loc[7, "action"] = None
    with pytest.raises(DatasetError, match="action is empty in row 8 "):
        load_dataset(table)
    with pytest.raises(DatasetError, match="is terminal and has a reward"):
        load_dataset(closed((0, 1), reward=5, done=(0, 1)))


def treatments(count=2):
    random = np.random.default_rng(0)
    chances = random.dirichlet([2] * count, 600) * 0.9 + 0.1 / count
    actions = (chances.cumsum(axis=1) < random.random((600, 1))).sum(axis=1)
    table = pd.DataFrame({"obs": random.random(600), "action": actions, "reward": 1, "done": 1})
    return table, chances, chances[np.arange(600), actions]


@pytest.mark.parametrize("name", ["propensity", "pscore", "Action Prob"])
def test_propensities_are_found_by_name_in_either_convention(name):
    table, chances, own = treatments()
    for logged in own, chances[:, 0], chances[:, 1]:
        assert load_dataset(table.assign(**{name: logged})).propensities == pytest.approx(own)
    table, _, own = treatments(4)
    assert load_dataset(table.assign(**{name: own})).propensities == pytest.approx(own)


@pytest.mark.parametrize("count", [2, 4])
@pytest.mark.parametrize(
    "columns",
    [
        lambda own: {"propensity": 100 * own},
        lambda own: {"propensity": np.where(own > 0.5, "high", "low")},
        lambda own: {"propensity": np.where(own > 0.5, own, np.nan)},
        lambda own: {"propensity": np.random.default_rng(1).random(600) ** 3 + 1e-3},
        lambda own: {"action_prob": [[x, 1 - x] for x in own]},
        lambda own: {"propensity": own, "pscore": 1 - own},
    ],
)
def test_a_propensity_only_by_name_is_left_out(count, columns):
    table, _, own = treatments(count)
    data = load_dataset(table.assign(**columns(own)))
    assert (data.propensities, data.digest()) == (None, load_dataset(table).digest())
    assert any("is not used" in note for note in data.notes)


@pytest.mark.parametrize("way", ["storage", "external link", "soft link", "virtual"])
def test_hdf5_that_can_read_another_file_is_refused(tmp_path, way):
    with h5py.File(other := str(tmp_path / "other.h5"), "w") as file:
        file["x"] = np.arange(9, dtype="u1")
    with h5py.File(tmp_path / "sent.h5", "w") as file:
        file["actions"] = np.arange(9.0)
        if way == "storage":
            file.create_dataset("a/obs", (9,), "u1", external=[(other, 0, 9)])
        elif way == "virtual":
            layout = h5py.VirtualLayout((9,), "u1")
            layout[:] = h5py.VirtualSource(other, "x", (9,))
            file.create_virtual_dataset("a/obs", layout)
        else:
            file["a/obs"] = h5py.SoftLink("/b") if "soft" in way else h5py.ExternalLink(other, "x")
    with pytest.raises(DatasetError, match=r"'a/obs' .*can read other files"):
        load_dataset(tmp_path / "sent.h5", observation_columns="a/obs")


def test_a_link_out_of_a_folder_is_refused(tmp_path):
    (sent := tmp_path / "sent").mkdir()
    for folder in tmp_path, sent:
        TABLE.to_csv(folder / "own.txt")
    (sent / "a.csv").symlink_to("own.txt")
    same(load_dataset(sent))
    (sent / "b.csv").symlink_to("../own.txt")
    with pytest.raises(DatasetError, match=r"b\.csv is a link to a place outside"):
        load_dataset(sent)


@pytest.mark.parametrize(
    ("actions", "later"), [([10.5, 90.5], [20, 80]), (["y", "n", "maybe"], ["y", "n"])]
)
def test_the_next_log_is_read_with_the_first_runs_spaces(train_offline, actions, later):
    first = train_offline(TABLE.assign(action=np.resize(actions, 12)), agent="bc", max_timesteps=1)
    table = TABLE.assign(action=np.resize(later, 12), obs_city="€")
    second = train_offline(table, agent="bc", max_timesteps=1, init_from=first.directory)
    before, after = (tfrl.load_policy(run.directory) for run in (first, second))
    assert (before.action_space, before.pipeline.table) == (
        after.action_space,
        after.pipeline.table,
    )


def test_a_stored_run_reads_a_loaded_data_set_by_its_own_rules():
    log = {"step": np.arange(12) % 4, "obs": np.arange(12), "action": np.arange(12) / 7}
    data = read_dataset(load_dataset(log), DatasetConfig(reading_version=1), None)
    assert (len(load_dataset(log)), len(data)) == (9, 11)
