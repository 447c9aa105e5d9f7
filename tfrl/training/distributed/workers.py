"""Data-parallel training: one loop in each worker, all led by the chief's driver.

The chief announces each call that its driver makes, and the others make it too. So only the chief
has a folder, and its checkpoints hold every worker's state.
"""

import contextlib
import enum
import io
import math
import os
import tomllib
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
import tensorflow as tf

from tfrl.config.settings import Settings
from tfrl.envs.batch import Episode
from tfrl.errors import TfrlError, UsageError
from tfrl.files import read_documents, write_documents
from tfrl.runtime.replicas import Replicas
from tfrl.training.distributed.exchange import LOST_WORKER, Exchange, NetworkExchange
from tfrl.training.distributed.launcher import join_launcher
from tfrl.training.loops.averages import Averages
from tfrl.training.loops.on_policy import OnPolicyLoop
from tfrl.training.request import Request


class _Call(enum.IntEnum):
    STOP, ADVANCE, DRAIN_METRICS, STATE, RESTORE = range(5)


class Cluster:
    """This process's place among the workers."""

    def __init__(self, exchange: Exchange) -> None:
        self.rank, self.count = exchange.rank, exchange.count
        self._mean, self._sum = exchange.mean, exchange.sum

    def replicas(self) -> Replicas:
        """Returns what an agent needs to combine its gradients with the other workers'."""
        return Replicas(self.count, self._mean)

    def own_seed(self, seed: int) -> int:
        """Returns this worker's seed for environments and actions. The chief keeps the run's."""
        mixed = np.random.SeedSequence([seed, self.rank]).generate_state(1)[0] >> 1
        return int(mixed) if self.rank else seed

    def announce(self, call: int = 0, argument: int = 0) -> list[int]:
        """Sends two numbers to all workers. The others call it without any, and wait for them."""
        return self._sum(np.array([call, argument], np.int64)).tolist()

    def share(self, parts: list[Any], sender: int) -> list[Any]:
        """Gives every worker the sender's parts. What the others pass is ignored."""
        file = io.BytesIO()
        if self.rank == sender:
            write_documents(file, parts)
        content = file.getvalue()
        size, _ = self.announce(len(content))
        words = np.frombuffer(content.ljust(size + -size % 8, b"\0"), np.int64)
        return list(read_documents(io.BytesIO(self._sum(words).tobytes()[:size])))

    def gather(self, parts: list[Any]) -> list[list[Any]]:
        """Gives every worker the parts of all, in the order of their ranks."""
        return [self.share(parts, sender) for sender in range(self.count)]

    def agree_on(self, request: Request) -> Request:
        """Refuses requests that differ, and adds the settings of the chief's stored run."""
        settings = request.settings.with_given({"num_workers": self.count})
        for [theirs] in self.gather([settings.to_toml()]):
            if different := settings.differences(tomllib.loads(theirs)):
                raise UsageError(
                    f"The workers differ in {', '.join(different)}. Give all one command."
                )
        request = request.with_settings(settings)
        request = request if self.rank else request.as_stored()
        [chiefs] = self.share([request.settings.to_toml()], sender=0)
        stored = request.settings.differences(tomllib.loads(chiefs))
        return request.with_settings(request.settings.with_given(stored))


def join_cluster(settings: Settings) -> Cluster | None:
    """Joins and returns the cluster, if this process is one of several workers."""
    if exchange := join_launcher():
        return Cluster(exchange)
    if not os.environ.get("TF_CONFIG"):
        return None
    if not settings.agent_class.data_parallel:
        raise UsageError(f"{settings.values['agent']} trains in one process: unset TF_CONFIG.")
    cluster = Cluster(NetworkExchange())
    if (given := settings.values["num_workers"]) not in (1, cluster.count):
        raise UsageError(f"num_workers is {given}, but TF_CONFIG lists {cluster.count}.")
    return cluster if cluster.count > 1 else None


class ParallelLoop:
    """The chief's view of all workers' loops as one, whose steps are the sum of theirs."""

    def __init__(self, loop: OnPolicyLoop, cluster: Cluster) -> None:
        self._loop, self._cluster = loop, cluster

    @property
    def step(self) -> int:
        """Environment steps so far, of all workers."""
        return self._loop.step * self._cluster.count

    @property
    def episodes(self) -> Sequence[Episode]:
        """The episodes that the last step ended in this worker."""
        return self._loop.episodes

    def failed_in_envs(self) -> bool:
        """Is never true: after one worker fails the others are elsewhere, so none can save."""
        return False

    def recover(self) -> None:
        """Refuses, because after a failure the workers are no longer at the same step."""
        raise TfrlError("After a failure, workers go on only from a checkpoint: start all again.")

    def compile(self) -> None:
        """Refuses, because a change of settings would not reach the other workers."""
        raise UsageError("A run with several workers cannot change its settings.")

    def advance(self, until: int, by_episode: bool = False) -> None:
        """Goes on to `until` or to the next update, so that workers seldom wait for each other."""
        loop = self._loop
        update = (loop.step // loop.first_update + 1) * loop.first_update
        until = self.step + 1 if by_episode else until
        self._lead(_Call.ADVANCE, until)
        stop = min(math.ceil(until / self._cluster.count), update)
        while loop.step < stop:
            loop.advance(stop)

    def drain_metrics(self) -> dict[str, float]:
        """Returns the mean of each training metric over the workers."""
        self._lead(_Call.DRAIN_METRICS)
        averages = Averages()
        for [means] in self._cluster.gather([self._loop.drain_metrics()]):
            averages.add(means)
        return averages.drain()

    def state(self) -> Iterator[Any]:
        """Returns one part for each worker, which holds the state of that worker's loop."""
        self._lead(_Call.STATE)
        return iter([{"worker": own} for own in self._cluster.gather([*self._loop.state()])])

    def restore(self, parts: Iterator[Any]) -> None:
        """Has each worker restore its loop from its part of the chief's checkpoint."""
        self._lead(_Call.RESTORE)
        own = self._cluster.share(list(parts), sender=0)[self._cluster.rank]
        self._loop.restore(iter(own["worker"]))

    @contextlib.contextmanager
    def together(self) -> Iterator[Self]:
        """Explains the loss of a worker, and lets the others go when the chief has done."""
        try:
            yield self
            self._lead(_Call.STOP)
        except (tf.errors.InvalidArgumentError, tf.errors.ResourceExhaustedError):
            raise  # a fault of the agent's, and no lost connection
        except tf.errors.OpError as error:
            raise TfrlError(f"{LOST_WORKER} ({type(error).__name__})") from None

    def follow(self) -> None:
        """Makes each call that the chief announces, until it says stop. Other workers run this."""
        while True:
            match self._cluster.announce():
                case _Call.STOP, _:
                    return
                case _Call.ADVANCE, until:
                    self.advance(until)
                case _Call.DRAIN_METRICS, _:
                    self.drain_metrics()
                case _Call.STATE, _:
                    self.state()
                case _Call.RESTORE, _:
                    self.restore(iter([]))

    def _lead(self, call: _Call, argument: int = 0) -> None:
        if self._cluster.rank == 0:
            self._cluster.announce(call, argument)
