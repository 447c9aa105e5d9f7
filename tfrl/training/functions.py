"""Training from start to end in one call."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium

from tfrl.datasets.sources import DataSource
from tfrl.envs.factory import EnvSource
from tfrl.errors import UsageError
from tfrl.networks import NetworkFactory
from tfrl.runs.summary import Run
from tfrl.training.callbacks import Callback
from tfrl.training.distributed.launcher import run_local_workers
from tfrl.training.request import Request
from tfrl.training.resolution import OFFLINE, ONLINE
from tfrl.training.trainer import Trainer
from tfrl.types import Record


def train_online(
    env_name: EnvSource | gymnasium.Env | None = None,
    *,
    dataset: DataSource | None = None,
    config: str | os.PathLike[str] | None = None,
    resume: bool = True,
    networks: Mapping[str, NetworkFactory] | None = None,
    optimizers: Any = None,
    callbacks: Sequence[Callback | Callable[[Record], object]] = (),
    **settings: Any,
) -> Run:
    """Trains an agent by stepping an environment, or resumes doing so.

    Args:
        env_name: A Gymnasium id, a function that takes `env_kwargs` and makes an environment, or
            one environment, which then both trains and evaluates.
        dataset: Logged experience to mix into each batch: anything that `load_dataset` takes.
        config: A TOML file of settings, such as a run's `config.toml`.
        resume: If false, start a new folder even where this run has one.
        networks: Custom Keras networks by role, as in `{"actor": make_actor}`. Each function
            takes an input size and an output size, and returns a new model.
        optimizers: A Keras optimiser or learning-rate schedule for all networks, or a dict of them
            by role.
        callbacks: `Callback` objects, and functions that are called with each line that training
            writes to `metrics.jsonl`, as a dict. A true result stops the run.
        **settings: Any flag of `binaries.train_online`. `agent` may also be a class, and
            `teacher` a function. Without `agent`, it is `brisk`, or `algae` on Gymnasium's MuJoCo
            tasks and where a setting of AlgaeDICE's own is given.

    Raises:
        TfrlError: For a mistake in the arguments, a problem with the folder, or a NaN.
    """
    settings |= {"env_name": env_name, "dataset": dataset, "config": config, "resume": resume}
    settings |= {"networks": networks, "optimizers": optimizers, "callbacks": callbacks}
    return train(Request.of_arguments(ONLINE, **settings))


def train_offline(
    dataset: DataSource | None = None,
    *,
    env_name: EnvSource | gymnasium.Env | None = None,
    config: str | os.PathLike[str] | None = None,
    resume: bool = True,
    networks: Mapping[str, NetworkFactory] | None = None,
    optimizers: Any = None,
    callbacks: Sequence[Callback | Callable[[Record], object]] = (),
    **settings: Any,
) -> Run:
    """Trains an agent on logged experience, or resumes doing so.

    Args:
        dataset: Anything that `load_dataset` takes, or a `Dataset`.
        env_name: Where to evaluate: a Gymnasium id, an environment or a function that makes one, or
            a D4RL name, which is also the default `dataset`. By default, it is the data set's.
        config: As in `train_online`, like `resume`, `networks`, `optimizers` and `callbacks`.
        **settings: Any flag of `binaries.train_offline`.

    Raises:
        TfrlError: For a mistake in the arguments or the data, a problem with the folder, or a NaN.
    """
    settings |= {"env_name": env_name, "dataset": dataset, "config": config, "resume": resume}
    settings |= {"networks": networks, "optimizers": optimizers, "callbacks": callbacks}
    return train(Request.of_arguments(OFFLINE, **settings))


def train(request: Request) -> Run:
    """Trains a run to its end, for `train_online`, `train_offline` and their commands."""
    if not request.writes:
        raise UsageError("With save_dir=None the policy would be lost. Use tfrl.Trainer for that.")
    if not os.environ.get("TF_CONFIG") and request.settings.values.get("num_workers", 1) > 1:
        if request.settings.objects or request.callbacks:
            raise UsageError(
                "Workers are new processes, which get no functions: name the environment and the "
                "agent as my_module:name, and leave out networks, optimizers and callbacks."
            )
        return run_local_workers(request.as_stored().settings, request.resume)
    return Trainer(request)._train_to_the_end()
