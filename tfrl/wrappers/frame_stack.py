"""The stage that shows the agent its last few observations."""

import dataclasses
from typing import Any

import numpy as np

from tfrl.types import Array, Field
from tfrl.wrappers.stage import Features, Inputs, Stage


class FrameStack(Stage):
    """Stacks frames, oldest first. An episode's first frame fills the whole stack.

    The frames of an image become its channels, and those of the numbers lie one after another.
    The state holds the earlier frames.
    """

    def __init__(self, features: Features, count: int) -> None:
        self._count, self._size, self._pixels = count, features.size, features.pixel_count
        self.state_size = (count - 1) * features.size
        self.state_dtype = np.float32 if len(features.low) else np.uint8
        self.features = dataclasses.replace(
            features,
            low=np.tile(features.low, count),
            high=np.tile(features.high, count),
            images=tuple((height, width, n * count) for height, width, n in features.images),
            one_hot=features.one_hot * count,
            fields={key: self._stacked(field) for key, field in features.fields.items()},
        )

    def transform_observation(self, xp: Any, inputs: Inputs, state: Array) -> tuple[Inputs, Array]:
        count, size, pixels = self._count, self._size, self._pixels
        frame = xp.concatenate([inputs.pixels, inputs.numbers], 1) if pixels else inputs.numbers
        earlier = xp.where(inputs.steps > 0, state, xp.tile(frame, [1, count - 1]))
        joined = xp.concatenate([earlier, frame], 1)
        if not pixels:
            return inputs._replace(numbers=joined), joined[:, size:]
        frames = [joined[:, age * size : (age + 1) * size] for age in range(count)]
        channels = xp.stack([each[:, :pixels] for each in frames], 2)
        inputs = inputs._replace(pixels=xp.reshape(channels, [-1, pixels * count]))
        if size > pixels:
            inputs = inputs._replace(numbers=xp.concatenate([x[:, pixels:] for x in frames], 1))
        return inputs, joined[:, size:]

    def _stacked(self, field: Field) -> Field:
        count, [span] = self._count, field.spans
        if span.start < self._pixels:
            height, width, channels = field.shape
            spans = [slice(span.start * count, span.stop * count)]
            return Field((height, width, channels * count), tuple(spans))
        numbers = self._size - self._pixels
        shifts = [self._pixels * (count - 1) + age * numbers for age in range(count)]
        spans = [slice(span.start + shift, span.stop + shift) for shift in shifts]
        return Field((count, *field.shape), tuple(spans))
