"""A live run. Every way of training, from a command or from Python, goes through it."""

import atexit
import contextlib
import dataclasses
import logging
import os
import shutil
import threading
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
from tfrl.runs.metrics import custom_metric
from tfrl.runs.summary import Run
from tfrl.runtime.devices import choose_device
from tfrl.training.callbacks import Callbacks
from tfrl.training.display import Display, plot_records
from tfrl.training.distributed.workers import ParallelLoop, join_cluster
from tfrl.training.driver import Driver
from tfrl.training.interactive.background import Background
from tfrl.training.journal import Journal
from tfrl.training.offline import assemble_offline
from tfrl.training.online import assemble_online
from tfrl.training.open_trainers import OPEN, close_earlier
from tfrl.training.plants import interactive_request
from tfrl.training.request import NeedsOtherAgent, Request
from tfrl.training.resolution import OFFLINE, ONLINE
from tfrl.training.signals import deferred_signals
from tfrl.training.state import Phase


class Trainer:
    """A run that can be trained piece by piece, and looked into and changed in between.

    Make one with `online`, `offline` or `interactive`. Leaving a `with` block closes it.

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
    def interactive(
        cls,
        observation_space: gymnasium.Space,
        action_space: gymnasium.Space,
        *,
        real_time: bool | None = None,
        **arguments: Any,
    ) -> Self:
        """Begins or resumes a run in a loop of your own, which calls `ask` and `tell` in turn.

        It takes the arguments of `train_online`, and learns in a thread until it is closed. Unless
        the loop runs in `real_time`, `tell` waits for that thread to keep up. By default, a loop
        that spends under 2 ms of a step outside tfrl is taken for a simulator's.
        """
        trainer = cls._open(interactive_request(observation_space, action_space, arguments))
        with trainer._in_use():
            parts = trainer._parts, trainer._driver, trainer._journal
            trainer._background = Background(*parts, trainer._in_use, real_time)
        atexit.register(trainer.close)
        return trainer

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
            OPEN[trainer._journal.directory.resolve()] = trainer
        return trainer

    def __init__(self, request: Request) -> None:
        if not isinstance(request, Request):
            raise UsageError("Make a trainer with Trainer.online(...) or Trainer.offline(...).")
        self._lock = threading.RLock()
        self._background: Background | None = None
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
            close_earlier(request.settings.directory())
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
                close_earlier(request.settings.directory())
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
        return self._background.plant.step if self._background else self._parts.loop.step

    @property
    def replay(self) -> TFUniformReplayBuffer | None:
        """The buffer of transitions, without the very last step. None for an on-policy agent."""
        experience = getattr(self._parts.loop, "experience", None)
        return experience.buffer if experience else None

    @property
    def envs(self) -> TrainingEnvs:
        """The environments that train, with `call`, `get_attr` and `set_attr`."""
        if self._background or not self._parts.runner:
            kind = "interactive" if self._background else "offline"
            raise UsageError(f"An {kind} run trains in no environment.")
        return TrainingEnvs(self._parts.runner, self._prepare_envs, bool(self._journal))

    def learn(self, steps: int | None = None) -> None:
        """Trains for so many more steps. However a run is split, it ends with the same weights.

        Without `steps`, it trains up to `max_timesteps`, and finishes with a last evaluation.
        """
        steps = None if steps is None else _whole_number("steps", steps, at_least=0)
        if self._background:
            raise UsageError("An interactive trainer learns by itself, from ask and tell.")
        if self._phase == Phase.LEARNING:
            raise UsageError("This trainer is learning already.")
        with self._in_use():
            if steps is None:
                self._learn_until(self._driver.changes.settings.run.max_timesteps, finish=True)
            else:
                self._learn_until(self._driver.step_after(steps), finish=False)
        if self._journal:
            self._journal.trackers.flush()

    def ask(self, observation: Any, action_mask: Any = None) -> Any:
        """Returns the action to carry out. After an episode's end, it begins the next one."""
        return self._interaction().ask(observation, action_mask)

    def tell(
        self,
        observation: Any,
        reward: float,
        terminated: bool = False,
        truncated: bool = False,
        info: Mapping[str, Any] | None = None,
    ) -> None:
        """Takes what came of the last action, in the order of Gymnasium's `step`."""
        self._interaction().tell(observation, reward, terminated, truncated, info)

    def evaluate(self, episodes: int | None = None) -> dict[str, Any]:
        """Plays the evaluation's episodes, and gives what `evaluate --json` does. Logs nothing."""
        if not (evaluation := self._parts.on_request):
            cure = "Its verdict comes from training" if self._background else "Give it env_name"
            raise UsageError(f"This run has no environment to evaluate in. {cure}.")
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
            self._driver.log({tag: custom_metric(tag, value) for tag, value in metrics.items()})

    def plot(self, *tags: str) -> Any:
        """Draws the returns so far, or the metrics with these tags. Gives the Matplotlib axes."""
        title = (self.directory or self._settings.directory()).name
        return plot_records(self._driver.records, tags, title)

    def save(self) -> None:
        """Saves a checkpoint, and the policy for `load_policy`."""
        if not self.directory:
            logging.getLogger(__name__).warning("With save_dir=None, nothing is saved.")
        with self._in_use():
            if self._background and not self._callbacks.running:
                self._background.take_in_all()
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
        if self._phase == Phase.LEARNING or (self._background and self._background.is_caller):
            raise UsageError("A trainer cannot close while it learns. Return True to stop it.")
        try:
            if self._background:
                atexit.unregister(self.close)
                self._background.stop()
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

    def _interaction(self) -> Background:
        self._check_open()
        if not self._background:
            raise UsageError("ask and tell are for a trainer from Trainer.interactive(...).")
        return self._background

    def _check_open(self) -> None:
        if self._phase == Phase.CLOSED:
            raise UsageError("This trainer is closed. Open the run again, with the same arguments.")

    @contextlib.contextmanager
    def _in_use(self) -> Iterator[None]:
        self._check_open()
        with self._lock, self._device.scope():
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


def _whole_number(name: str, given: Any, at_least: int) -> int:
    return Setting(name, int, None, at_least=at_least).parse(given)
