"""Making several environments that step together."""

import contextlib
import multiprocessing
import signal
from collections.abc import Callable, Iterator

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from tfrl.errors import TfrlError

_SECONDS_TO_CLOSE = 10


@contextlib.contextmanager
def open_vector(
    make: Callable[[], gymnasium.Env], count: int, subprocesses: bool
) -> Iterator[SyncVectorEnv | AsyncVectorEnv]:
    """Environments that reset only when told to, so every step is a real transition."""
    if not subprocesses:
        here = SyncVectorEnv([make] * count, autoreset_mode=AutoresetMode.DISABLED)
        with contextlib.closing(here):
            yield here
        return
    trainer = multiprocessing.current_process().pid

    def make_in_worker() -> gymnasium.Env:
        # Ctrl-C and job schedulers signal the whole process group, but the workers must outlive
        # the trainer's last checkpoint.
        if multiprocessing.current_process().pid != trainer:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        return make()

    envs = AsyncVectorEnv([make_in_worker] * count, autoreset_mode=AutoresetMode.DISABLED)
    try:
        yield envs
    except (EOFError, ConnectionError) as error:
        raise TfrlError(
            "An environment's process died, as when its simulator crashes. The run can resume "
            "from its last checkpoint."
        ) from error
    finally:
        _end_workers(envs)


def _end_workers(envs: AsyncVectorEnv) -> None:
    """Gymnasium's `close` waits for ever on a worker that hangs, as these ignore SIGTERM."""
    for pipe in filter(None, envs.parent_pipes):
        with contextlib.suppress(OSError):
            pipe.send(("close", None))
    for process in envs.processes:
        process.join(_SECONDS_TO_CLOSE)
        process.kill()
    envs.closed = True


def derive_seeds(seed: int, count: int) -> list[int]:
    """`seed`, then unrelated ones: with seed + i, neighbouring runs would share episodes."""
    return [seed, *(np.random.SeedSequence(seed).generate_state(count - 1) >> 1).tolist()]
