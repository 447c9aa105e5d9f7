"""An observation's parts by name, and networks that take them so."""

import math
from typing import Any

import keras

from tfrl.errors import UsageError
from tfrl.types import Field, Spec


def split_fields(observation: Any, spec: Spec) -> dict[str, Any]:
    """Each of the spec's `fields`, of shape [B, ...], from observations [B, observation_size]."""
    return {name: _read(observation, field, field.shape) for name, field in spec.fields.items()}


def takes_keys(network: keras.Layer) -> bool:
    """Whether it is a functional model whose inputs are a dict."""
    return isinstance(network, keras.Function) and isinstance(network.input, dict)


def feed_by_keys(role: str, body: keras.Model, spec: Spec | None, input_size: int) -> keras.Model:
    """A network on flat inputs. What follows the observation in them is the key "action"."""
    if spec is None:
        raise UsageError(
            f"networks[{role!r}] gets no observation, so it must take one tensor, not a dict."
        )
    inputs, fields = keras.Input((input_size,)), dict(spec.fields)
    if rest := input_size - spec.observation_size:
        if "action" in fields:
            raise UsageError(
                f'networks[{role!r}] gets the action under the key "action", which the '
                "observation has too. Rename the observation's."
            )
        if "action" not in body.input:
            raise UsageError(f'networks[{role!r}] needs an input "action" of shape ({rest},).')
        fields["action"] = Field((rest,), (slice(spec.observation_size, input_size),))

    def feed(wanted: Any, path: str) -> Any:
        if isinstance(wanted, dict):
            return {key: feed(part, f"{path}/{key}") for key, part in wanted.items()}
        field, shape = fields.get(path[1:]), tuple(wanted.shape[1:])
        if not field or shape not in (field.shape, (math.prod(field.shape),)):
            offered = ", ".join(f"{name!r} of shape {f.shape}" for name, f in fields.items())
            raise UsageError(
                f"networks[{role!r}] has an input {path[1:]!r} of shape {shape}, but can have "
                f"only {offered}."
            )
        return _read(inputs, field, shape)

    return keras.Model(inputs, body(feed(body.input, "")))


def _read(observation: Any, field: Field, shape: tuple[int, ...]) -> Any:
    columns = keras.ops.concatenate([observation[:, span] for span in field.spans], axis=-1)
    return keras.ops.reshape(columns, (-1, *shape))
