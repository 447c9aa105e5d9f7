"""Making several environments that step together."""

import contextlib
import multiprocessing
import multiprocessing.util
import os
import signal
import time
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
import numpy as np
import psutil
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.vector.async_vector_env import AsyncState

from tfrl.errors import TfrlError

_SECONDS_TO_CLOSE, _SECONDS_IF_INTERRUPTED = 10, 0.5


class _InTurn(SyncVectorEnv):
    """Steps as its parent does, without that one's cost for spaces and infos of every kind."""

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        if not (type(actions) is np.ndarray and type(self._observations) is np.ndarray):
            return super().step(actions)
        count, like, joined = self.num_envs, self._observations, dict[str, Any]()
        rewards, terminated, truncated = (
            np.empty(count),
            np.empty(count, bool),
            np.empty(count, bool),
        )
        for i, env in enumerate(self.envs):
            self._env_obs[i], rewards[i], terminated[i], truncated[i], info = env.step(actions[i])
            joined = self._add_info(joined, info, i) if info else joined
        seen = np.array(self._env_obs, like.dtype).reshape(like.shape)
        return seen, rewards, terminated, truncated, joined


@contextlib.contextmanager
def open_vector(
    make: Callable[[], gymnasium.Env], count: int, subprocesses: bool
) -> Iterator[SyncVectorEnv | AsyncVectorEnv]:
    """Environments that reset only when told to, so every step is a real transition."""
    if not subprocesses:
        here = _InTurn([make] * count, autoreset_mode=AutoresetMode.DISABLED)
        with contextlib.closing(here):
            yield here
        return
    trainer = multiprocessing.current_process().pid

    def make_in_worker() -> gymnasium.Env:
        if multiprocessing.current_process().pid != trainer:
            _set_up_worker()
        return make()

    try:
        envs = AsyncVectorEnv([make_in_worker] * count, autoreset_mode=AutoresetMode.DISABLED)
    except (EOFError, ConnectionError) as error:
        raise TfrlError(
            "An environment's process died as it started. On macOS and Windows, a script with "
            'subprocess_envs must train under `if __name__ == "__main__":`.'
        ) from error
    # Also at the program's end, where Python would wait for ever on workers that ignore SIGTERM.
    end_workers = multiprocessing.util.Finalize(None, _end_workers, [envs], exitpriority=0)
    try:
        yield envs
    except (EOFError, ConnectionError) as error:
        raise TfrlError(
            "An environment's process died, as when its simulator crashes. The run can resume "
            "from its last checkpoint."
        ) from error
    finally:
        end_workers()


def _set_up_worker() -> None:
    # Ctrl-C and job schedulers signal the whole process group, but the workers must outlive the
    # trainer's last checkpoint.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    # A simulator may start processes of its own, and must be able to stop them.
    multiprocessing.current_process().daemon = False
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))


def _end_workers(envs: AsyncVectorEnv) -> None:
    """Gymnasium's `close` waits for ever on a worker that hangs, as these ignore SIGTERM."""
    for pipe in filter(None, envs.parent_pipes):
        with contextlib.suppress(OSError):
            pipe.send(("close", None))
    interrupted = envs._state != AsyncState.DEFAULT
    deadline = time.monotonic() + (_SECONDS_IF_INTERRUPTED if interrupted else _SECONDS_TO_CLOSE)
    for process in envs.processes:
        process.join(max(deadline - time.monotonic(), 0))
        if process.is_alive():
            kill_descendants(process.pid)
            process.kill()
            process.join()
    envs.closed = True


def kill_descendants(pid: int | None) -> None:
    """Ends every process that one has started, and those that they have."""
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def derive_seeds(seed: int, count: int) -> list[int]:
    """`seed`, then unrelated ones: with seed + i, neighbouring runs would share episodes."""
    return [seed, *(np.random.SeedSequence(seed).generate_state(count - 1) >> 1).tolist()]
