"""The stage that sorts a frame into pixels, numbers and an action mask."""

from collections.abc import Collection
from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl.types import ActionSpec, Array, Field
from tfrl.wrappers.encoding import one_hot_sizes
from tfrl.wrappers.masks import FREE, MASK, PLAIN_MASK, mask_columns
from tfrl.wrappers.spaces import leaves
from tfrl.wrappers.stage import Features, Inputs, Stage

_SMALLEST_SIDE = 8
_IMAGE_LIKE_SIDE = 32


class FrameLayout(Stage):
    """Takes the images and any action mask out of a frame.

    Attributes:
        size: The length of a frame.
        pixels: The columns of the images, each with its channels last.
        numbers: The columns that networks see as numbers.
        mask: The column that masks each discrete action, or None if the observation holds no mask.
        hides_mask: Whether those columns are an entry "action_mask", which networks do not see.
        near_images: The spaces among the numbers that are large enough to be meant as images.
    """

    features: Features

    def __init__(
        self, space: Any, actions: spaces.Space, spec: ActionSpec, mask_paths: Collection[tuple]
    ) -> None:
        """Only discrete actions have a mask: an "action_mask", or the parts at `mask_paths`."""
        images, numbers, hidden, visible = {}, {}, {}, {}
        self.size = 0
        for path, leaf in leaves(space):
            columns = self.size + np.arange(spaces.flatdim(leaf))
            self.size += len(columns)
            if path in mask_paths:
                visible[path] = columns
            if spec.branches and MASK in path[:2]:
                hidden[path] = columns
            elif (image := _as_image(leaf, columns)) is not None:
                images[path] = image
            else:
                keeps_shape = leaf.shape and not one_hot_sizes(leaf)
                numbers[path] = columns.reshape(leaf.shape) if keeps_shape else columns
        self.pixels, self.numbers = _joined(images.values()), _joined(numbers.values())
        masks, self.hides_mask = hidden or visible, bool(hidden)
        self.mask = _joined(masks.values()) if masks else None
        self._barring = np.zeros(sum(map(len, masks.values())), np.float32)
        keys = {path[0] for path in masks}
        if keys in ({MASK}, {PLAIN_MASK}):  # and not one for each player
            self.mask, self._barring = mask_columns(space[keys.pop()], [*masks.values()], actions)

        parts = [leaf for path, leaf in leaves(space) if path in numbers]
        self.near_images = [
            leaf for leaf in parts if sum(side >= _IMAGE_LIKE_SIDE for side in leaf.shape) >= 2
        ]
        fields: dict[tuple | str, Field] = {}
        start = 0
        for path, columns in (images | numbers).items():
            fields[path] = Field(columns.shape, (slice(start, start + columns.size),))
            start += columns.size
        codes = [size for leaf in parts for size in one_hot_sizes(leaf)]
        flat: Any = spaces.flatten_space(space)
        self.features = Features(
            flat.low[self.numbers],
            flat.high[self.numbers],
            images=tuple(image.shape for image in images.values()),
            one_hot=tuple(codes) if sum(codes) == start else (),
            fields=fields,
        )
        # A slice copies nothing, and most frames are all numbers or all pixels.
        self._pixels, self._numbers = _compact(self.pixels), _compact(self.numbers)

    def transform_observation(self, xp: Any, inputs: Inputs, state: Array) -> tuple[Inputs, Array]:
        frame, mask = inputs.numbers, inputs.mask
        if mask is None and self.mask is not None:
            mask = xp.take(frame, self.mask, 1) != self._barring
        pixels = _pick(xp, frame, self._pixels) if len(self.pixels) else None
        return Inputs(_pick(xp, frame, self._numbers), inputs.steps, mask, pixels), state

    def write_mask(self, frame: np.ndarray, legal: np.ndarray) -> None:
        """Puts an agent's mask back into one frame, in the form that the environment gave it."""
        columns: Any = self.mask
        frame[columns] = 1
        frame[columns[self._barring == 1]] = FREE
        frame[columns[legal == 0]] = self._barring[legal == 0]


def _as_image(space: spaces.Space, columns: np.ndarray) -> np.ndarray | None:
    """Arranges the columns as [height, width, channels], if the space is one of images."""
    if not (isinstance(space, spaces.Box) and space.dtype == np.uint8 and space.high.min() == 255):
        return None
    if len(space.shape) not in (2, 3):
        return None
    image = np.atleast_3d(columns.reshape(space.shape))
    if image.shape[0] < min(image.shape[1:]):  # channels first
        image = np.moveaxis(image, 0, -1)
    return image if min(image.shape[:2]) >= _SMALLEST_SIDE else None


def _joined(parts: Collection[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.arange(0), *map(np.ravel, parts)])


def _compact(columns: np.ndarray) -> slice | np.ndarray:
    start = int(columns[0]) if len(columns) else 0
    return slice(start, start + len(columns)) if (np.diff(columns) == 1).all() else columns


def _pick(xp: Any, frame: Array, columns: slice | np.ndarray) -> Array:
    return frame[:, columns] if isinstance(columns, slice) else xp.take(frame, columns, 1)
