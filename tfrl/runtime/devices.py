"""Where the networks live. Replay, seeds and loaded policies stay on the host."""

import contextlib
import dataclasses
import functools
import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf

from tfrl.errors import UsageError
from tfrl.runtime.notices import hidden_notices

HOST = "/device:CPU:0"
_PCI_DEVICES, _DRIVER = Path("/sys/bus/pci/devices"), Path("/dev/nvidiactl")
_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"

# A command sets this, and then hides the cards that it does not use. A library may not.
owns_process = False


@dataclasses.dataclass(frozen=True)
class Device:
    """A device that is ready for use.

    Attributes:
        name: As the setting `device` spells it, such as "gpu:1".
        address: As TensorFlow does, which counts only the cards that are not hidden.
    """

    name: str
    address: str

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Makes it the default for variables and compiled steps."""
        with tf.device(self.address):
            _warm_up()
            yield


def choose_device(wanted: str) -> Device:
    """The device that the setting names. Runs no op, since TensorFlow is configured only once."""
    kind, index = _parse(wanted)
    cards = _cards()
    if kind == "gpu" and index >= len(cards):
        found = f"TensorFlow sees only {len(cards)}, counted from 0."
        raise UsageError(
            f"There is no GPU for device={wanted}. "
            f"{found if cards else _why_no_gpu() or 'This machine has no NVIDIA card.'} "
            "To train without one, use --device=cpu."
        )
    if kind == "auto" and not cards and (reason := _why_no_gpu()):
        logging.getLogger(__name__).warning(
            f"This machine has a GPU, but training runs on the CPU. {reason} "
            "--device=cpu silences this."
        )
    grow_gpu_memory()
    on_gpu = kind != "cpu" and bool(cards)
    if owns_process or "TF_CONFIG" in os.environ:
        with contextlib.suppress(RuntimeError):
            tf.config.set_visible_devices([cards[index]] if on_gpu else [], "GPU")
    if not on_gpu:
        _split_cpu(index + 1)
        return Device(f"cpu:{index}", f"/device:CPU:{index}")
    # Otherwise some kernels add in the order in which threads finish, or are picked by timing.
    tf.config.experimental.enable_op_determinism()
    # TensorFloat-32 keeps 10 bits of each factor, so updates would disagree with acting in NumPy.
    tf.config.experimental.enable_tensor_float_32_execution(False)
    tf.random.set_seed(0)  # or an own agent's unseeded op would raise, where it now gets a warning
    return Device(f"gpu:{index}", f"/device:GPU:{_cards().index(cards[index])}")


def cards_for_workers(wanted: str, count: int) -> list[str]:
    """Each local worker's own card, as CUDA_VISIBLE_DEVICES names it, or nothing for the CPU."""
    kind, index = _parse(wanted)
    if kind == "cpu" or (kind == "auto" and not _cards()):
        return []
    if index:
        raise UsageError("Workers need a GPU each. List theirs in CUDA_VISIBLE_DEVICES instead.")
    if len(_cards()) >= count:
        listed = os.environ.get("CUDA_VISIBLE_DEVICES")
        return (listed.split(",") if listed else [str(card) for card in range(count)])[:count]
    shortage = f"{count} workers need a GPU each, and TensorFlow sees {len(_cards())}"
    if kind == "gpu":
        raise UsageError(f"{shortage}. Lower num_workers, or use --device=cpu.")
    logging.getLogger(__name__).warning(f"{shortage}, so all run on the CPU.")
    return []


def grow_gpu_memory() -> None:
    """By default, TensorFlow's first op takes all the memory of every card."""
    for card in _cards():
        with contextlib.suppress(RuntimeError, ValueError):  # the program has set it up already
            tf.config.experimental.set_memory_growth(card, True)


def default_device() -> str:
    """The address of the device that ops run on here, in the form of `HOST`."""
    return "/" + tf.identity(0.0).device.rpartition("/")[2]


def _parse(wanted: str) -> tuple[str, int]:
    if not re.fullmatch(r"auto|[cg]pu(:\d{1,2})?", wanted.lower()):
        raise UsageError(f"device must be auto, cpu, gpu, or one such as gpu:1, not {wanted!r}.")
    kind, _, index = wanted.lower().partition(":")
    return kind, int(index or 0)


def _cards() -> list[tf.config.PhysicalDevice]:
    with hidden_notices():
        return tf.config.get_visible_devices("GPU")


def _split_cpu(count: int) -> None:
    """Logical CPUs share the cores. A second one stands in for a GPU, in tests."""
    [cpu, *_] = tf.config.list_physical_devices("CPU")
    if count > len(tf.config.get_logical_device_configuration(cpu) or [cpu]):
        try:
            parts = [tf.config.LogicalDeviceConfiguration()] * count
            tf.config.set_logical_device_configuration(cpu, parts)
        except RuntimeError:
            raise UsageError(
                f"There is no cpu:{count - 1}, and TensorFlow can add none after its first op. "
                "Use device=cpu, or a new process."
            ) from None


def _why_no_gpu() -> str | None:
    """Why TensorFlow sees no card, if the machine has one."""
    has_card = _DRIVER.exists() or any(
        (device / "vendor").read_text().startswith(_NVIDIA)
        and (device / "class").read_text().startswith(_DISPLAY_CLASS)
        for device in _PCI_DEVICES.glob("*")
    )
    if not has_card or tf.config.list_physical_devices("GPU"):  # then the program has hidden it
        return None
    if os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES hides it."
    if not _DRIVER.exists():
        return "NVIDIA's driver is not loaded, or this container was started without `--gpus all`."
    if not tf.test.is_built_with_cuda():
        return "This build of TensorFlow has no CUDA. Install `tensorflow[and-cuda]` in its place."
    return (
        "TensorFlow cannot load CUDA. In tfrl's checkout, run `pip install '.[cuda]'`. If that "
        "does not help, TF_CPP_MIN_LOG_LEVEL=0 shows TensorFlow's own account."
    )


@functools.cache
def _warm_up() -> None:
    with hidden_notices():
        tf.function(lambda: tf.matmul([[0.0]], [[0.0]]), autograph=False)()
