"""Optimisers. Adam's betas are declared here, where settings reach them without TensorFlow."""

from collections.abc import Sequence

from tfrl.errors import UsageError

ADAM_BETAS = (0.9, 0.999)


def check_betas(betas: Sequence[float]) -> None:
    """Refuses betas that would make Adam divide by zero."""
    if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
        raise UsageError(
            f"Adam's betas must be two numbers from 0 to below 1, such as 0.9,0.999, not {betas}."
        )
