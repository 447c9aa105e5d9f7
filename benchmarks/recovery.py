"""The time to find the open episodes of many CartPoles again, as a resumed run does.

python -m benchmarks.recovery
"""

import time

import numpy as np

from tfrl.envs.factory import EnvConfig, open_envs, pipeline_for
from tfrl.envs.resume import resumable_runner

STEPS = 100


def seconds_to_recover(count: int, native: bool) -> float:
    config, generator = EnvConfig(native_vector=native), np.random.default_rng(0)
    with open_envs("CartPole-v1", config, count) as envs:
        runner = resumable_runner(envs, pipeline_for(envs, config), seed=0)
        for _ in range(STEPS):
            runner.step(generator.integers(2, size=count))
        state = runner.state()
    with open_envs("CartPole-v1", config, count) as envs:
        runner = resumable_runner(envs, pipeline_for(envs, config), seed=0)
        began = time.perf_counter()
        assert not runner.restore(state).any()
        return time.perf_counter() - began


if __name__ == "__main__":
    for native in (False, True):
        for count in (1_024, 4_096):
            kind = "sub-environments" if native else "single environments"
            print(f"{count:,} {kind}: {seconds_to_recover(count, native):.3f} s")
