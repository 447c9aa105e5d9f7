import pytest

from tfrl import RunFolderError, UsageError
from tfrl.runs.folder import claim_folder, save_settings
from tfrl.training.resolution import ONLINE, resolve


@pytest.fixture
def claim(tmp_path):
    def claim(resume=True, **given):
        settings = resolve(ONLINE, {"save_dir": tmp_path, "run_name": "mine"} | given, None)
        with claim_folder(settings, resume) as directory:
            save_settings(directory, settings)
        return directory.name

    return claim


def test_noresume_starts_a_new_folder(claim):
    assert [claim(), claim(), claim(False), claim(False)] == ["mine", "mine", "mine-2", "mine-3"]


def test_a_name_that_holds_other_settings_is_refused_with_the_differences(claim):
    claim()
    claim(max_timesteps=5)
    with pytest.raises(RunFolderError, match=r"seed: 42 there, 1 here\n  tau: 0.28 there, 0.5 h"):
        claim(seed=1, tau=0.5)
    with pytest.raises(RunFolderError, match="agent: brisk there, td3 here"):
        claim(agent="td3")


def test_two_writers_never_share_a_folder(claim, tmp_path):
    settings = resolve(ONLINE, {"save_dir": tmp_path, "run_name": "mine"}, None)
    with claim_folder(settings, True), pytest.raises(RunFolderError, match="Another process"):
        claim()
    assert claim() == "mine"


def test_a_folder_of_other_files_is_left_alone(claim, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "summary.json").write_text("my notes")
    with pytest.raises(RunFolderError, match="holds files but no run"):
        claim()
    assert [path.name for path in (tmp_path / "mine").iterdir()] == ["summary.json"]


@pytest.mark.parametrize("resume", [True, False])
def test_an_unwritable_folder_is_refused(claim, tmp_path, resume):
    (tmp_path / "file").touch()
    with pytest.raises(RunFolderError, match="Cannot write"):
        claim(resume, save_dir=tmp_path / "file" / "runs")


@pytest.mark.parametrize("name", ["../up", "/absolute", "..", "."])
def test_a_run_name_is_no_path(claim, name):
    with pytest.raises(UsageError, match="one folder's name"):
        claim(run_name=name)
