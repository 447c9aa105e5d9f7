import io
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfrl import RunFolderError, files
from tfrl.runs.checkpoints import load_checkpoint, save_checkpoint

DOCUMENTS = [{"big": 2**100, "nested": [{"array": np.float32([[0.1], [np.inf]])}]}, {"n": None}]


def test_documents_come_back_the_same(tmp_path):
    files.write_archive(tmp_path / "a.zip", DOCUMENTS)
    np.testing.assert_equal(list(files.read_archive(tmp_path / "a.zip")), DOCUMENTS)


def test_no_flipped_bit_goes_unseen(tmp_path):
    path = tmp_path / "a.zip"
    files.write_archive(path, DOCUMENTS)
    whole = path.read_bytes()
    for index in range(len(whole)):
        path.write_bytes(
            whole[:index] + bytes([whole[index] ^ 1 << index % 8]) + whole[index + 1 :]
        )
        try:
            documents = files.read_archive(path)
        except files.DamagedFileError:
            continue
        np.testing.assert_equal(list(documents), DOCUMENTS)  # the bit was in a date or the like


@given(st.floats(0, 0.999))
def test_a_checkpoint_cut_short_gives_way_to_the_one_before(tmp_path_factory, share):
    run_dir = tmp_path_factory.mktemp("run")
    (run_dir / "checkpoints").mkdir()
    for step in (9, 10, 11):
        save_checkpoint(run_dir, step, [{"step": step}])
    older, newest = sorted((run_dir / "checkpoints").iterdir())
    newest.write_bytes(newest.read_bytes()[: int(share * newest.stat().st_size)])
    assert [head["step"] for head in load_checkpoint(run_dir)] == [10]
    older.write_bytes(b"")
    with pytest.raises(RunFolderError, match="No whole checkpoint"):
        load_checkpoint(run_dir)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    files.write_archive(tmp_path / "a.zip", [1])
    with pytest.raises(ValueError, match="allow_pickle"):
        files.write_archive(tmp_path / "a.zip", [2, object()])
    assert list(files.read_archive(tmp_path / "a.zip")) == [1]
    assert [path.name for path in tmp_path.iterdir()] == ["a.zip"]


def test_nothing_is_unpickled(tmp_path):
    pickled = io.BytesIO()
    np.save(pickled, np.array([{}]))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("format.json", '{"version": 1, "documents": 1}')
        archive.writestr("0.json", '{"__array__": "x.npy"}')
        archive.writestr("x.npy", pickled.getvalue())
    with pytest.raises(ValueError, match="allow_pickle"):
        list(files.read_archive(tmp_path / "a.zip"))


def test_a_later_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(files, "FORMAT_VERSION", files.FORMAT_VERSION + 1)
        files.write_archive(tmp_path / "a.zip", [])
    with pytest.raises(RunFolderError, match="Upgrade tfrl"):
        files.read_archive(tmp_path / "a.zip")
