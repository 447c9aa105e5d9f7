"""The time to find the open episodes of many CartPoles again, as a resumed run does.

python -m benchmarks.recovery
"""

import time

import numpy as np

from tfrl.envs.resumable_collector import ResumableCollector
from tfrl.envs.resumable_worlds import ResumableWorlds

STEPS = 100


def seconds_to_recover(count: int, native: bool) -> float:
    kind, generator = ResumableWorlds if native else ResumableCollector, np.random.default_rng(0)
    with kind("CartPole-v1", count, native_vector=native) as collector:
        for _ in range(STEPS):
            collector.step(generator.integers(2, size=count))
        state = collector.state()
    with kind("CartPole-v1", count, native_vector=native) as collector:
        began = time.perf_counter()
        assert not collector.restore(state).any()
        return time.perf_counter() - began


if __name__ == "__main__":
    for native in (False, True):
        for count in (1_024, 4_096):
            kind = "native worlds" if native else "single environments"
            print(f"{count:,} {kind}: {seconds_to_recover(count, native):.3f} s")
