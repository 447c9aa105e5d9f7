"""Recording an episode as a video."""

import contextlib
import dataclasses
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from tfrl.envs.factory import RENDERER_HELP, EnvConfig, EnvSource, make_env, time_limit
from tfrl.errors import UsageError, needs_extra
from tfrl.eval.episodes import DEFAULT_MAX_STEPS, BatchPolicy, EvalConfig
from tfrl.wrappers.adapter import Adapter

_LONGEST_GIF = 1_000  # frames; its writer holds them all in memory
_TRY_BACKEND = "import mujoco; c = mujoco.GLContext(8, 8); c.make_current(); c.free()"


class Camera:
    """Plays episodes in an environment of its own, which renders."""

    def __init__(
        self, source: EnvSource, env: EnvConfig, config: EvalConfig, adapter: Adapter
    ) -> None:
        """Renders one frame at once, so that what is missing shows before any long work."""
        with needs_extra("video", "Recording a video"):
            import imageio_ffmpeg  # noqa: F401

        self._source, self._adapter, self._max_steps = source, adapter, config.eval_max_steps
        kwargs = env.env_kwargs | env.eval_env_kwargs | {"render_mode": "rgb_array"}
        self._env = dataclasses.replace(env, env_kwargs=kwargs)
        with self._open() as opened:
            if hasattr(opened.unwrapped, "mujoco_renderer"):
                _choose_mujoco_backend()
            opened.reset(seed=0)
            _frame(opened)

    def record(self, policy: BatchPolicy, seed: int, path: Path) -> None:
        """Writes one episode to an .mp4 or .gif file."""
        if (suffix := path.suffix.lower()) not in (".mp4", ".gif"):
            raise UsageError(f"A video's name must end in .mp4 or .gif, which {path} does not.")
        with self._open() as env:
            steps = self._max_steps or time_limit(env) or DEFAULT_MAX_STEPS
            steps = min(steps, _LONGEST_GIF) if suffix == ".gif" else steps
            observation, _ = env.reset(seed=seed)
            state = np.zeros((1, policy.state_size), np.float32)
            with _writing(path, env.metadata.get("render_fps", 30)) as append:
                append(_frame(env))
                for _ in range(steps):
                    action, state = policy.act(observation[None], state)
                    observation, _, *ends, _ = env.step(np.asarray(action)[0])
                    append(_frame(env))
                    if any(ends):
                        break

    def _open(self) -> gymnasium.Env:
        try:
            env = make_env(self._source, self._env)
        except TypeError as error:
            raise UsageError(f"For a video the function must take render_mode: {error}") from error
        env.get_wrapper_attr("play")(self._adapter)
        if "default_camera_config" not in self._env.env_kwargs:
            follow_the_body(env.unwrapped)
        return env


def follow_the_body(env: Any) -> None:
    """Gymnasium 1.4's default camera stands still, and a MuJoCo body soon runs out of its view."""
    chosen = [getattr(env, name, None) for name in ("camera_id", "camera_name")]
    if hasattr(env, "mujoco_renderer") and chosen == [None, None]:
        with contextlib.suppress(KeyError):  # the model has no such camera
            env.mujoco_renderer.camera_id = env.model.camera("track").id


def _frame(env: gymnasium.Env) -> np.ndarray:
    try:
        with needs_extra("video", "Rendering"):
            frame = env.render()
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
    """Each is tried in a process of its own, as one that fails spoils the others or crashes."""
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
