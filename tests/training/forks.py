"""Runs `train_online` commands in forks of this process, so that TensorFlow is imported only once.

A fork has none of TensorFlow's threads, so no op may have run before the last fork is made.
"""

import gc
import importlib
import os
import sys

import psutil

from binaries import train_online
from tfrl.commands import cli, process

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
process.set_up_tensorflow()
importlib.import_module("tfrl.training.trainer")


class Command:
    """The command with those flags, in a session of its own. `prepare` is called there first."""

    def __init__(self, flags, prepare=lambda: None):
        pipes = os.pipe(), os.pipe()
        gc.freeze()  # or each collection in the fork would copy all of TensorFlow's objects
        pid = os.fork()
        if pid == 0:
            os.setsid()
            for stream, (_, writing) in enumerate(pipes, start=1):
                os.dup2(writing, stream)
            prepare()
            sys.argv = ["train_online", *flags]
            cli.run(train_online.main, tensorflow=False)  # which exits, as the program does
        self.process = psutil.Process(pid)
        self._outputs = [os.fdopen(reading) for reading, _ in pipes]
        for _, writing in pipes:
            os.close(writing)

    def is_running(self):
        return self.process.status() != psutil.STATUS_ZOMBIE

    def wait(self, status=0):
        """Returns its output and errors, once it has ended and so have all that it started."""
        texts = []
        for output in self._outputs:
            with output:
                texts.append(output.read())
        assert self.process.wait() == status, texts
        return texts
