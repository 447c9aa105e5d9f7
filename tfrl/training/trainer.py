"""A live run. Every way of training, from a command or from Python, goes through it."""

import contextlib
import dataclasses
import logging
import math
import os
import shutil
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import gymnasium

from tfrl.agents import Agent
from tfrl.config.fields import Setting
from tfrl.datasets.sources import DataSource
from tfrl.envs.factory import EnvSource
from tfrl.envs.resume import TrainingEnvs
from tfrl.errors import UsageError
from tfrl.policies.policy import Origin, Policy
from tfrl.replay import TFUniformReplayBuffer
from tfrl.runs.folder import claim_folder
from tfrl.runs.metrics import RESERVED_TAGS
from tfrl.runs.summary import Run
from tfrl.runtime.devices import choose_device
from tfrl.training.callbacks import Callbacks
from tfrl.training.display import Display, plot_records
from tfrl.training.distributed.launcher import run_local_workers
from tfrl.training.distributed.workers import ParallelLoop, join_cluster
from tfrl.training.driver import Driver
from tfrl.training.journal import Journal
from tfrl.training.offline import assemble_offline
from tfrl.training.online import assemble_online
from tfrl.training.request import NeedsOtherAgent, Request
from tfrl.training.resolution import OFFLINE, ONLINE
from tfrl.training.signals import deferred_signals
from tfrl.training.state import Phase

# The trainers that users hold, by their folders.
_OPEN: "weakref.WeakValueDictionary[Path, Trainer]" = weakref.WeakValueDictionary()


class Trainer:
    """A run that can be trained piece by piece, and looked into and changed in between.

    Make one with `Trainer.online` or `Trainer.offline`. Leaving a `with` block closes it.

    Attributes:
        directory: The absolute path of the run's folder, or None with `save_dir=None`.
        policy: Always acts with the agent's current weights.
    """

    directory: Path | None
    policy: Policy

    @classmethod
    def online(cls, env_name: EnvSource | gymnasium.Env | None = None, **arguments: Any) -> Self:
        """Begins or resumes a run, with the arguments of `train_online`.

        With `save_dir=None`, nothing is written.
        """
        return cls._open(Request.of_arguments(ONLINE, env_name=env_name, **arguments))

    @classmethod
    def offline(cls, dataset: DataSource | None = None, **arguments: Any) -> Self:
        """Begins or resumes a run, with the arguments of `train_offline`."""
        return cls._open(Request.of_arguments(OFFLINE, dataset=dataset, **arguments))

    @classmethod
    def _open(cls, request: Request) -> Self:
        if request.settings.values.get("num_workers", 1) > 1 or os.environ.get("TF_CONFIG"):
            raise UsageError("A Trainer lives in one process. For workers, use train_online.")
        trainer = cls(request)
        with contextlib.ExitStack() as on_failure:
            on_failure.enter_context(trainer._resources)
            with trainer._starting():
                trainer._start_driver()
            on_failure.pop_all()
        if trainer._journal:
            trainer._journal.resume_command = "`learn` again"
            _OPEN[trainer._journal.directory.resolve()] = trainer
        return trainer

    def __init__(self, request: Request) -> None:
        if not isinstance(request, Request):
            raise UsageError("Make a trainer with Trainer.online(...) or Trainer.offline(...).")
        try:
            self._assemble(request)
            return
        except NeedsOtherAgent as needed:
            [request] = needed.args
        self._assemble(request)

    def _assemble(self, request: Request) -> None:
        online = request.settings.mode == "online"
        self._device = choose_device(request.settings.run.device)
        cluster = join_cluster(request.settings) if online else None
        request = cluster.agree_on(request) if cluster else request.as_stored()
        writes = request.writes and not (cluster and cluster.rank)  # of workers, only the chief
        if writes and request.resume:
            _close_earlier(request.settings.directory())
        for name in ("record_video", "mlflow", "wandb"):
            if not request.writes and request.settings.values[name]:
                raise UsageError(f"{name} needs a folder, which save_dir=None rules out.")
        self._callbacks = Callbacks(request.callbacks, self)
        with self._device.scope(), contextlib.ExitStack() as closing:
            self._parts = parts = (
                assemble_online(request, cluster, closing)
                if online
                else assemble_offline(request, closing)
            )
            request = parts.request
            if writes and request.resume:  # A short run's folder is only known by now.
                _close_earlier(request.settings.directory())
            objects = request.object_names(parts.env)
            settings = dataclasses.replace(request.settings, objects=objects)
            self.directory = self._journal = None
            if writes:  # last, so that a mistake leaves no folder
                self.directory = closing.enter_context(claim_folder(settings, request.resume))
                if not request.resume:  # so that its config.toml leads back to a numbered folder
                    settings = settings.with_given({"run_name": self.directory.name})
                self._journal = Journal(self.directory, settings, parts, self._device.name)
                closing.enter_context(self._journal.trackers)
            closing.callback(setattr, self, "_phase", Phase.CLOSED)
            self._resources = closing.pop_all()
        self._settings = settings
        self._phase = Phase.IDLE
        origin = Origin(self.directory, settings.values, parts.dataset)
        self.policy = Policy(parts.graph, parts.pipeline, lambda: parts.loop.step, origin)

    @property
    def agent(self) -> Agent:
        """The agent itself, with its Keras networks as attributes."""
        return self._parts.learner.agent

    @property
    def step(self) -> int:
        """The number of environment steps so far or, offline, of updates."""
        return self._parts.loop.step

    @property
    def replay(self) -> TFUniformReplayBuffer | None:
        """The buffer of transitions, without the very last step. None for an on-policy agent."""
        experience = getattr(self._parts.loop, "experience", None)
        return experience.buffer if experience else None

    @property
    def envs(self) -> TrainingEnvs:
        """The environments that train, with `call`, `get_attr` and `set_attr`."""
        if not self._parts.runner:
            raise UsageError("An offline run trains in no environment.")
        return TrainingEnvs(self._parts.runner, self._prepare_envs, bool(self._journal))

    def learn(self, steps: int | None = None) -> None:
        """Trains for so many more steps. However a run is split, it ends with the same weights.

        Without `steps`, it trains up to `max_timesteps`, and finishes with a last evaluation.
        """
        steps = None if steps is None else _whole_number("steps", steps, at_least=0)
        if self._phase == Phase.LEARNING:
            raise UsageError("This trainer is learning already.")
        with self._in_use():
            if steps is None:
                self._learn_until(self._driver.changes.settings.run.max_timesteps, finish=True)
            else:
                self._learn_until(self._driver.step_after(steps), finish=False)
        if self._journal:
            self._journal.trackers.flush()

    def evaluate(self, episodes: int | None = None) -> dict[str, Any]:
        """Plays the evaluation's episodes, and gives what `evaluate --json` does. Logs nothing."""
        if not (evaluation := self._parts.on_request):
            raise UsageError("This run has no environment to evaluate in. Give it env_name.")
        episodes = None if episodes is None else _whole_number("episodes", episodes, at_least=1)
        with self._in_use():
            return self._driver.evaluate(evaluation, episodes)

    def change(self, **settings: Any) -> None:
        """Gives learning rates, exploration, loss weights or schedules other values from now on.

        The run's first arguments still open it, with the change. It takes as long as compiling.
        """
        with self._in_use():
            self._driver.change(settings)

    def log(self, metrics: Mapping[str, float]) -> None:
        """Adds numbers of your own to `metrics.jsonl` and TensorBoard, at the current step."""
        if not isinstance(metrics, Mapping):
            raise UsageError('log takes a dict of numbers, as in {"mine/level": 3}.')
        with self._in_use():
            self._driver.log({tag: _metric(tag, value) for tag, value in metrics.items()})

    def plot(self, *tags: str) -> Any:
        """Draws the returns so far, or the metrics with these tags. Gives the Matplotlib axes."""
        title = (self.directory or self._settings.directory()).name
        return plot_records(self._driver.records, tags, title)

    def save(self) -> None:
        """Saves a checkpoint, and the policy for `load_policy`."""
        if not self.directory:
            logging.getLogger(__name__).warning("With save_dir=None, nothing is saved.")
        with self._in_use():
            self._driver.save()
            if not self._callbacks.running:
                self._driver.judge()

    def close(self) -> None:
        """Saves, and lets go of the folder and the environments. The policy can still be used."""
        self.__exit__(None, None, None)

    def __repr__(self) -> str:
        name = "closed Trainer" if self._phase == Phase.CLOSED else "Trainer"
        place = self.directory or "no folder"
        return f"<{name} of {self._settings.run.agent} at step {self.step:,}, in {place}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if self._phase == Phase.CLOSED:
            return
        if self._phase == Phase.LEARNING:
            raise UsageError("A trainer cannot close while it learns. Return True to stop it.")
        try:
            with self._device.scope(), self._learning():  # as callbacks may still run
                self._driver.close(finish=error is None)
        except BaseException:
            with self._resources:
                raise
        self._resources.__exit__(kind, error, traceback)

    def _start_driver(self, repairing: bool = False) -> None:
        self._driver = Driver(
            self._settings,
            self._parts,
            self._journal,
            self._callbacks,
            self._device.name,
            repairing,
        )
        if self._journal:
            self._journal.trackers.open()

    def _learn_until(self, end: int, finish: bool) -> None:
        """Trains up to the step `end`. With `finish`, a final evaluation then ends the run."""
        driver = self._driver
        if driver.finished and end <= self.step:
            return
        if finish:
            end = max(end, self.step)
        with self._learning(), driver.training(end), deferred_signals() as signals:
            with driver.display.bar(self.step, max(end, self.step)):
                stopped = self._step_until(end, signals, finish)
            if signals:
                driver.interrupt()
            elif finish:
                driver.finish()
            elif not stopped:
                driver.pause(end)

    def _step_until(self, end: int, signals: list[int], finish: bool) -> bool:
        """The training loop. Returns whether a callback or `stop_at_return` has stopped it."""
        driver, loop, first = self._driver, self._parts.loop, self.step
        while loop.step < end and not signals:
            # `learn(n)` ignores `stop_at_return` on its first step, so that it can go past a stop.
            if driver.before_step(check_return=finish or loop.step > first):
                return True
            try:
                loop.advance(driver.changes.next_due_step(end), self._callbacks.want_episodes)
            except BaseException as error:
                driver.step_failed(error)
                raise
            if driver.after_step():
                return True
        return False

    def _train_to_the_end(self) -> Run:
        """Trains a whole run and releases it. One that has finished does not load its checkpoint.

        Unlike `close`, it does not save on leaving: the driver has saved what it could, and a
        second signal is to stop the process at once.
        """
        journal, parts = self._journal, self._parts
        with self._resources, self._starting():
            if not journal:  # a worker other than the chief
                assert isinstance(parts.loop, ParallelLoop)
                parts.loop.follow()
                return Run(self._settings.directory(), {})
            if not journal.has_enough_steps():
                self._start_driver()
                self._learn_until(self._driver.changes.settings.run.max_timesteps, finish=True)
            elif journal.check_finished_run():
                baselines = parts.evaluation.baselines if parts.evaluation else {}
                summary = journal.summary | {"baselines": baselines}
                Display(self._settings.run.quiet).finished_already(journal.label, summary)
                journal.trackers.open()
            else:
                end = journal.summary["steps"]
                self._start_driver(repairing=True)
                self._learn_until(end, finish=True)
        return Run(journal.directory, journal.summary)

    @contextlib.contextmanager
    def _starting(self) -> Iterator[None]:
        """Removes a new folder again if the block fails before the first step is complete."""
        try:
            with self._device.scope():
                yield
        except Exception:
            if self._journal and self._journal.was_empty and not self.step:
                shutil.rmtree(self._journal.directory, ignore_errors=True)
            raise

    @contextlib.contextmanager
    def _in_use(self) -> Iterator[None]:
        if self._phase == Phase.CLOSED:
            raise UsageError("This trainer is closed. Open the run again, with the same arguments.")
        with self._device.scope():
            self._driver.recover()
            yield

    @contextlib.contextmanager
    def _learning(self) -> Iterator[None]:
        self._phase = Phase.LEARNING
        try:
            yield
        finally:
            self._phase = Phase.IDLE

    def _prepare_envs(self, changes: bool) -> None:
        with self._in_use():
            if changes:
                self._driver.mark_changed()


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


def _close_earlier(directory: Path) -> None:
    """A notebook's cell that is run again opens its run while the earlier trainer still has it."""
    earlier = _OPEN.get(directory.resolve())
    if earlier and earlier._phase == Phase.IDLE:
        earlier.close()
        logging.getLogger(__name__).warning(f"An earlier trainer of {directory} is now closed.")


def _whole_number(name: str, given: Any, at_least: int) -> int:
    return Setting(name, int, None, at_least=at_least).parse(given)


def _metric(tag: Any, value: Any) -> float:
    if not isinstance(tag, str) or tag in {"step", "wall_time", *RESERVED_TAGS}:
        raise UsageError(f'{tag!r} cannot be logged. Choose a tag of your own, as in "mine/level".')
    with contextlib.suppress(TypeError, ValueError):
        if not isinstance(value, str) and math.isfinite(number := float(value)):
            return number
    raise UsageError(f"{tag} must be one finite number, not {value!r}.")
