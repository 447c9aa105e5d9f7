"""What a command sets up in its process, and `import tfrl` leaves alone."""

import contextlib
import gc
import importlib.util
import logging
import os
import platform
import signal
import sys
from collections.abc import Iterator

from tqdm import tqdm

from tfrl.runtime.notices import hidden_notices

# Keras imports these if it can, for audio files, image galleries and scikit-learn's wrappers.
_KERAS_EXTRAS = "scipy.signal", "matplotlib", "sklearn"


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(BrokenPipeError):  # a reader that has left must not end the run
            tqdm.write(f"Warning: {record.getMessage()}", file=sys.stderr)


def set_up_signals_and_warnings() -> None:
    """Makes both stop signals exceptions, and prints warnings above a progress bar."""
    # As an exception, so that environments are closed on the way out.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # also in a script's background job
    logger = logging.getLogger("tfrl")
    logger.addHandler(_AboveTheBar())
    logger.propagate = False


def set_up_tensorflow() -> None:
    """Imports TensorFlow with the commands' threads and log level."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    # TF-Agents imports only with this set. tfrl's networks come from `keras`, which ignores it.
    if importlib.util.find_spec("tf_agents") and importlib.util.find_spec("tf_keras"):
        os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")
    # Layers of a few hundred units are too small to split well. Running whole ops side by side,
    # such as the two critics', is faster.
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
    # TensorFlow uses oneDNN only on some processors, though it is faster on older ones too.
    if platform.machine() == "x86_64":
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with hidden_notices(), _quick_imports():
        from tfrl.runtime import devices

    devices.owns_process = True


@contextlib.contextmanager
def _quick_imports() -> Iterator[None]:
    """Halves the wait for TensorFlow, most of which is for garbage collection and Keras' extras."""
    hidden = [name for name in _KERAS_EXTRAS if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        for name in hidden:
            del sys.modules[name]


def set_up_tensorflow_on_host() -> None:
    """Imports TensorFlow for a command that does not train, and so has no need of a GPU."""
    set_up_tensorflow()
    from tfrl.runtime.devices import choose_device

    with choose_device("cpu").scope():
        pass
