"""What the default command spends beside training: its share of the time, and its memory.

    python -m benchmarks.upkeep default    # AlgaeDICE on HalfCheetah-v4, with a full buffer
    python -m benchmarks.upkeep long       # 50,000 steps, long after a small buffer has filled
    python -m benchmarks.upkeep many       # 20 runs in one process

`default` first fills the buffer with 1,000,000 random rows, so that checkpoints are as
large as they get. It then times 20,000 steps with every other setting at its default.
"""

import collections
import resource
import sys
import tempfile
import time

import psutil

import tfrl
from tfrl.commands import cli

TIMED = 20_000
seconds: collections.Counter[str] = collections.Counter()


def time_calls(owner: type, method: str) -> None:
    original = getattr(owner, method)

    def timed(*arguments: object, **keywords: object) -> object:
        began = time.perf_counter()
        result = original(*arguments, **keywords)
        seconds[method] += time.perf_counter() - began
        return result

    setattr(owner, method, timed)


def megabytes() -> int:
    return round(psutil.Process().memory_info().rss / 1e6)


def start_with_full_buffers() -> None:
    """Makes each later run of this process begin with a buffer full of random rows."""
    import tensorflow as tf

    from tfrl.training.loops.off_policy import OffPolicyLoop

    construct = OffPolicyLoop.__init__

    def construct_and_fill(loop: OffPolicyLoop, *arguments: object) -> None:
        construct(loop, *arguments)
        buffer = loop.experience.buffer
        for _ in range(buffer.capacity // 10_000):
            buffer.add_block(tf.nest.map_structure(random_rows, buffer.data_spec))

    def random_rows(spec: tf.TensorSpec) -> tf.Tensor:
        return tf.cast(tf.random.uniform([10_000, 1, *spec.shape], seed=0), spec.dtype)

    OffPolicyLoop.__init__ = construct_and_fill


def default(save_dir: str) -> None:
    from gymnasium.envs.mujoco.half_cheetah_v4 import HalfCheetahEnv

    from tfrl.training.driver import Driver
    from tfrl.training.loops.off_policy import OffPolicyLoop

    start_with_full_buffers()
    time_calls(tfrl.Trainer, "_step_until")
    time_calls(Driver, "save")
    time_calls(OffPolicyLoop, "advance")
    time_calls(HalfCheetahEnv, "step")
    memory = []
    tfrl.train_online(
        "HalfCheetah-v4",
        max_timesteps=TIMED,
        callbacks=[lambda record: memory.append(megabytes())],
        save_dir=save_dir,
    )
    # Of every three steps of the simulator, two are evaluation's.
    simulator = seconds["step"] * 2 / 3
    total = seconds["_step_until"]
    upkeep = total - seconds["advance"] - simulator
    print(f"{TIMED:,} steps in {total:.1f} s, evaluation's simulator {simulator:.1f} s")
    print(f"Evaluation, logging and checkpoints: {upkeep / (total - simulator):.1%}")
    print(f"Of that, checkpoints: {seconds['save']:.1f} s")
    print(f"MB at each log line: {memory}")
    print(f"Peak: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6:.0f} MB")


def long(save_dir: str) -> None:
    memory = []
    tfrl.train_online(
        "HalfCheetah-v4",
        hidden_sizes=[32],
        replay_capacity=5_000,
        max_timesteps=50_000,
        log_interval=5_000,
        callbacks=[lambda record: memory.append(megabytes())],
        save_dir=save_dir,
        quiet=True,
    )
    print(f"MB every 5,000 steps: {memory}")


def many(save_dir: str) -> None:
    memory = []
    for seed in range(20):
        tfrl.train_online(
            "HalfCheetah-v4",
            seed=seed,
            max_timesteps=1_020,
            eval_episodes=1,
            save_dir=save_dir,
            quiet=True,
        )
        memory.append(megabytes())
    print(f"MB after each run: {memory}")


if __name__ == "__main__":
    measure = {"default": default, "long": long, "many": many}[sys.argv[1]]
    with tempfile.TemporaryDirectory() as directory:
        cli.run(lambda argv: measure(directory))  # with the commands' thread settings
