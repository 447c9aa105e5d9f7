"""Recording an episode as a video."""

import contextlib
import itertools
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from tfrl.envs.batch import EnvBatch
from tfrl.envs.factory import RENDERER_HELP, EnvConfig, EnvSource, open_envs
from tfrl.envs.stepper import BatchPolicy, Stepper
from tfrl.errors import UsageError, needs_extra
from tfrl.eval.episodes import EvalConfig, episode_cap
from tfrl.wrappers.pipeline import Pipeline

_LONGEST_GIF = 1_000  # frames; its writer holds them all in memory
_TRY_BACKEND = "import mujoco; c = mujoco.GLContext(8, 8); c.make_current(); c.free()"


class Camera:
    """Plays episodes in an environment of its own, which renders."""

    def __init__(
        self, source: EnvSource, env: EnvConfig, config: EvalConfig, pipeline: Pipeline
    ) -> None:
        """Renders one frame at once, so that what is missing shows before any long work."""
        with needs_extra("video", "Recording a video"):
            import imageio_ffmpeg  # noqa: F401

        self._source, self._pipeline, self._config = source, pipeline, config
        self._env = env.for_evaluation(render_mode="rgb_array")
        with self._open() as envs:
            if hasattr(envs.example.unwrapped, "mujoco_renderer"):
                _choose_mujoco_backend()
            self._start(envs, seed=0)
            _frame(envs)

    def record(self, policy: BatchPolicy, seed: int, path: Path) -> None:
        """Writes one episode to an .mp4 or .gif file."""
        if (suffix := path.suffix.lower()) not in (".mp4", ".gif"):
            raise UsageError(f"A video's name must end in .mp4 or .gif, which {path} does not.")
        with self._open() as envs:
            steps = episode_cap(self._config, envs)
            steps = min(steps, _LONGEST_GIF) if suffix == ".gif" else steps
            playing = self._start(envs, seed).play(policy, active=np.arange(envs.num_envs) == 0)
            with _writing(path, envs.example.metadata.get("render_fps", 30)) as append:
                append(_frame(envs))
                for _ in itertools.islice(playing, steps):
                    append(_frame(envs))

    def _open(self) -> EnvBatch:
        try:
            envs = open_envs(self._source, self._env)
        except TypeError as error:
            raise UsageError(f"For a video the function must take render_mode: {error}") from error
        if "default_camera_config" not in self._env.env_kwargs:
            follow_the_body(envs.example.unwrapped)
        return envs

    def _start(self, envs: EnvBatch, seed: int) -> Stepper:
        stepper = Stepper(envs, self._pipeline.for_env(envs.observation_space, envs.action_space))
        stepper.reset([seed])
        return stepper


def follow_the_body(env: Any) -> None:
    """Gymnasium 1.4's default camera stands still, and a MuJoCo body soon runs out of its view."""
    chosen = [getattr(env, name, None) for name in ("camera_id", "camera_name")]
    if hasattr(env, "mujoco_renderer") and chosen == [None, None]:
        with contextlib.suppress(KeyError):  # the model has no such camera
            env.mujoco_renderer.camera_id = env.model.camera("track").id


def _frame(envs: EnvBatch) -> np.ndarray:
    try:
        with needs_extra("video", "Rendering"):
            frame = envs.example.render()
            frame = frame if envs.independent or frame is None else frame[0]
    except NotImplementedError:
        frame = None
    except gymnasium.error.DependencyNotInstalled as error:
        raise UsageError(f"Cannot render: {error}") from error
    if not isinstance(frame, np.ndarray):
        raise UsageError("The environment gives no image from render() with render_mode=rgb_array.")
    # Players of mp4 files need even sides.
    return np.pad(frame, [(0, frame.shape[0] % 2), (0, frame.shape[1] % 2), (0, 0)], "edge")


@contextlib.contextmanager
def _writing(path: Path, fps: float) -> Iterator[Callable[[np.ndarray], None]]:
    import imageio.v2 as imageio

    options: dict[str, Any] = {"fps": fps, "macro_block_size": 2}
    if path.suffix.lower() == ".gif":
        options = {"duration": max(1000 / fps, 20), "loop": 0}  # browsers slow down shorter frames
    partial = path.absolute().with_name(f".{path.stem}.partial{path.suffix.lower()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
        try:
            with imageio.get_writer(partial, **options) as writer:
                yield writer.append_data
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror or error}.") from error


def _choose_mujoco_backend() -> None:
    """Tries each backend in a process of its own, as one that fails spoils the others."""
    chosen = os.environ.get("MUJOCO_GL")
    if not chosen and (sys.platform != "linux" or os.environ.get("DISPLAY")):
        return
    for backend in [chosen] if chosen else ["egl", "osmesa"]:
        trial = [sys.executable, "-c", _TRY_BACKEND]
        environment = os.environ | {"MUJOCO_GL": backend}
        if subprocess.run(trial, env=environment, capture_output=True).returncode == 0:
            os.environ["MUJOCO_GL"] = backend
            return
    cause = f"MUJOCO_GL={chosen}" if chosen else "no screen"
    raise UsageError(f"MuJoCo cannot render with {cause}. {RENDERER_HELP}")
