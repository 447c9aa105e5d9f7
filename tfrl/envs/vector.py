"""Making several environments that step together."""

import multiprocessing
import signal
from collections.abc import Callable

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv


def make_vector(
    make: Callable[[], gymnasium.Env], count: int, subprocesses: bool
) -> SyncVectorEnv | AsyncVectorEnv:
    """Environments that reset only when told to, so every step is a real transition."""
    if not subprocesses:
        return SyncVectorEnv([make] * count, autoreset_mode=AutoresetMode.DISABLED)
    trainer = multiprocessing.current_process().pid

    def make_in_worker() -> gymnasium.Env:
        # Ctrl-C and job schedulers signal the whole process group, but the workers must outlive
        # the trainer's last checkpoint. They end when it closes their pipes.
        if multiprocessing.current_process().pid != trainer:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        return make()

    return AsyncVectorEnv([make_in_worker] * count, autoreset_mode=AutoresetMode.DISABLED)


def derive_seeds(seed: int, count: int) -> list[int]:
    """`seed`, then unrelated ones: with seed + i, neighbouring runs would share episodes."""
    return [seed, *(np.random.SeedSequence(seed).generate_state(count - 1) >> 1).tolist()]
