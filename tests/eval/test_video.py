import importlib

import imageio.v2 as imageio
import pytest

import tfrl
from binaries import evaluate
from tests.helpers import run_python
from tfrl.envs.factory import EnvConfig, make_env
from tfrl.eval.video import follow_the_body


def test_training_and_evaluate_record_the_first_episode(train, tmp_path):
    settings = {"max_timesteps": 40, "eval_env_kwargs": {"max_episode_steps": 5}, "table_size": 8}
    run = train("tfrl/CMOTP-v0", "lenient_dqn", record_video=True, num_envs=1, **settings)
    videos = sorted((run.directory / "videos").iterdir())
    assert [video.name for video in videos] == ["step-000000030.mp4", "step-000000040.mp4"]
    frames = imageio.mimread(videos[-1])
    assert (len(frames), frames[0].shape) == (6, (288, 288, 3))

    evaluate.main(["evaluate", f"--run_dir={run.directory}", f"--video={tmp_path / 'a.GIF'}"])
    assert imageio.mimread(tmp_path / "a.GIF")[0][11 * 24, 0, :3].tolist() == [30, 90, 200]
    with pytest.raises(tfrl.UsageError, match=r"must end in \.mp4 or \.gif"):
        evaluate.main(["evaluate", f"--run_dir={run.directory}", "--video=a.avi"])


def test_what_cannot_render_is_refused_before_training(train, tmp_path, monkeypatch):
    with pytest.raises(tfrl.UsageError, match="render_mode"):
        train(record_video=True)
    importlib.import_module("mujoco")  # which would itself refuse the value
    monkeypatch.setenv("MUJOCO_GL", "nothing")
    with pytest.raises(tfrl.UsageError, match="apt install libosmesa6"):
        train("Hopper-v4", record_video=True)
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("name", "kwargs", "camera"),
    [("Hopper-v4", {}, 0), ("Hopper-v4", {"camera_id": -1}, -1), ("Reacher-v4", {}, -1)],
)
def test_a_models_tracking_camera_is_used_unless_another_is_chosen(name, kwargs, camera):
    with make_env(name, EnvConfig(env_kwargs=kwargs)) as env:
        follow_the_body(env.unwrapped)
        assert env.unwrapped.mujoco_renderer.camera_id == camera


def test_a_renderer_that_stops_mujoco_from_loading_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "nothing")
    code = "import tfrl; tfrl.Collector('Hopper-v4')"
    _, err = run_python("-c", code, cwd=tmp_path, status=1)
    assert "UsageError: MuJoCo cannot load with MUJOCO_GL=nothing" in err
