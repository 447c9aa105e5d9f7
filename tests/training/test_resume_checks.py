"""A damaged folder is mended from its checkpoint, or the damaged file is named."""

import shutil

import pytest

import tfrl
from tests.helpers import ROOT, STATED_UNITS, curves, records, weights
from tests.training.idle import IDLE
from tfrl.commands.export import export_policy
from tfrl.commands.policy_flags import ExportConfig

DAMAGES = {
    "missing": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "short": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 3]),
    "overwritten": lambda path: path.write_bytes(b"\xff\0" * 20 + path.read_bytes()[40:]),
}
every_damage = pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)


@pytest.fixture
def train(train):
    def train_idle(env="Follow-v0", agent=IDLE, **settings):
        return train(env, agent, **STATED_UNITS | settings)

    return train_idle


def approximately(lines):
    return [{tag: pytest.approx(value, rel=1e-6) for tag, value in line.items()} for line in lines]


@pytest.mark.long
@every_damage
def test_a_lost_curve_is_rebuilt_from_the_events(train, caplog, damage):
    whole, broken = train(run_name="whole"), train(run_name="broken", max_timesteps=67)
    damage(broken.directory / "metrics.jsonl")
    broken = train(run_name="broken")
    assert "rebuilt from TensorBoard's events" in caplog.text
    assert curves(broken.directory)[0] == approximately(curves(whole.directory)[0])


def test_without_any_curve_the_best_score_stays_true(train, caplog):
    first = train("Counter-v0", max_timesteps=67, eval_env_kwargs={"reward": 5.0})
    (first.directory / "metrics.jsonl").unlink()
    shutil.rmtree(first.directory / "tb")
    summary = train("Counter-v0").summary
    assert "may have a gap" in caplog.text
    assert (summary["best_score"], summary["best_step"], summary["last_score"]) == (15, 30, 3)


@pytest.mark.long
def test_a_finished_run_is_mended_by_its_command(train, caplog):
    run = train(agent="a2c", max_timesteps=40)
    before = curves(run.directory)[0], weights(run.directory)
    actions = [tfrl.load_policy(run.directory, best=best)([0.5]) for best in (False, True)]
    for name, damage in [
        ("checkpoints/policy-latest.zip", "short"),
        ("checkpoints/policy-best.zip", "missing"),
        ("checkpoints/policy-graph/saved_model.pb", "overwritten"),
        ("checkpoints/policy-graph/variables/variables.index", "empty"),
        ("metrics.jsonl", "short"),
    ]:
        caplog.clear()
        DAMAGES[damage](run.directory / name)
        if "policy" in name:
            with pytest.raises(tfrl.RunFolderError, match=r"damaged|no policy best"):
                tfrl.load_policy(run.directory, best="best" in name)
        assert train(agent="a2c", max_timesteps=40).summary["steps"] == 40
        assert "Mending it" in caplog.text
        assert [tfrl.load_policy(run.directory, best=b)([0.5]) for b in (False, True)] == actions
        assert curves(run.directory)[0] == approximately(before[0])
    assert weights(run.directory) == before[1]


@every_damage
@pytest.mark.long
def test_lost_settings_come_back_from_the_checkpoint(train, caplog, damage):
    file = train(max_timesteps=12).directory / "config.toml"
    before = file.read_text()
    damage(file)
    assert train(max_timesteps=12).directory == file.parent
    assert "come from the run's last checkpoint" in caplog.text
    assert file.read_text() == before
    damage(file)
    assert tfrl.train_online(config=file, max_timesteps=15).directory == file.parent


def test_lost_settings_that_no_checkpoint_holds_are_named(tmp_path):
    file = shutil.copytree(ROOT / "tests/stored/v1/on_policy", tmp_path / "run") / "config.toml"
    file.write_text("")
    with pytest.raises(tfrl.RunFolderError, match=r"config\.toml is damaged.*Restore it"):
        tfrl.train_online("Pendulum-v1", agent="ppo", save_dir=tmp_path, run_name="run")


@pytest.mark.long
@pytest.mark.parametrize("name", ["try[1]", "back\\slash", "a *? b"])
def test_any_folder_name_works(train, tmp_path, name):
    train(agent="a2c", save_dir=tmp_path / name, max_timesteps=12)
    run = train(agent="a2c", save_dir=tmp_path / name, max_timesteps=30)
    assert len(list((tmp_path / name).iterdir())) == 1
    assert records(run.directory)[-1]["step"] == tfrl.load_policy(run.directory).step == 30
    output = tmp_path / name / "policy.tflite"
    export_policy(ExportConfig(run_dir=str(run.directory), format="tflite", output=str(output)))
    assert output.stat().st_size
