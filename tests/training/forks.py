"""Runs `train_online` commands in forks of this process, so that TensorFlow is imported only once.

A fork has none of TensorFlow's threads, so no op may have run before the last fork is made.
"""

import contextlib
import importlib
import multiprocessing
import os
import sys

from binaries import train_online
from tfrl.commands import cli, process

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
process.set_up_tensorflow()
importlib.import_module("tfrl.training.trainer")


class Command:
    """The command with those flags, in a session of its own. `prepare` is called there first."""

    def __init__(self, flags, prepare=lambda: None):
        pipes = os.pipe(), os.pipe()

        def run():
            os.setsid()
            for stream, (_, writing) in enumerate(pipes, start=1):
                os.dup2(writing, stream)
            prepare()
            sys.argv = ["train_online", *flags]
            cli.run(train_online.main, tensorflow=False)

        self.process = multiprocessing.get_context("fork").Process(target=run)
        self.process.start()
        self._outputs = [os.fdopen(reading) for reading, _ in pipes]
        for _, writing in pipes:
            os.close(writing)

    def wait(self, status=0):
        """Returns its output and errors, once it has ended and so have all that it started."""
        texts = []
        for output in self._outputs:
            with contextlib.closing(output):
                texts.append(output.read())
        self.process.join()
        assert self.process.exitcode == status, (self.process.exitcode, *texts)
        return texts
