"""TensorFlow and the packages that are built on it, each imported when it is first used.

An agent's module also declares its flags, and `--help` or a mistyped flag must not wait seconds for
TensorFlow. So the built-in agents take these names from here, and use them only inside functions
and in annotations. A custom agent can import the same modules in the ordinary way.
"""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = ["devices", "keras", "losses", "nets", "normalization", "optimizers", "replay", "tf"]


class _LazyModule:
    def __init__(self, name: str) -> None:
        self._module_name = name

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # tools such as `inspect` probe for these
            raise AttributeError(name)
        return getattr(importlib.import_module(self._module_name), name)


if TYPE_CHECKING:
    import keras
    import tensorflow as tf

    from tfrl import losses, normalization, replay
    from tfrl import networks as nets
    from tfrl.optimizers import first_order as optimizers
    from tfrl.runtime import devices
else:
    keras = _LazyModule("keras")
    tf = _LazyModule("tensorflow")
    losses = _LazyModule("tfrl.losses")
    normalization = _LazyModule("tfrl.normalization")
    optimizers = _LazyModule("tfrl.optimizers.first_order")
    replay = _LazyModule("tfrl.replay")
    nets = _LazyModule("tfrl.networks")
    devices = _LazyModule("tfrl.runtime.devices")
