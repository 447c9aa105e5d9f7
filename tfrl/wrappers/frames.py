"""What lies where in a frame: one of the environment's observations, flattened by Gymnasium."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl.wrappers.masks import MASK
from tfrl.wrappers.observations import same_order

_SMALLEST_SIDE = 8
_IMAGE_LIKE_SIDE = 32


class FrameLayout:
    """The parts of a frame, as indices into it.

    Attributes:
        size: The frame's length.
        images: Height, width and channels of each image.
        pixels: The images' numbers, each image with its channels last.
        others: The numbers that are neither pixels nor mask.
        near_images: Parts among those that are large enough to be meant as images.
        choices: Where those are all one-hot codes, the length of each.
        image_names: The keys of each image, as one name.
        shapes: Such a name, and the shape, of each part among `others`.
        mask: With `masked`, the entry "action_mask" of a Dict that has one, or of each player's.
            Without one, it is the parts at `mask_paths`, which also stay among the `others`.
        hidden: The number of entries that are only a mask, and which networks do not see.
    """

    def __init__(
        self, space: spaces.Space, masked: bool, mask_paths: Collection[tuple] = ()
    ) -> None:
        self.size = 0
        self.images: list[tuple[int, int, int]] = []
        self.near_images: list[spaces.Space] = []
        self.image_names: list[str] = []
        self.shapes: list[tuple[str, tuple[int, ...]]] = []
        pixels: list[np.ndarray] = []
        others: list[np.ndarray] = []
        mask: list[np.ndarray] = []
        visible_mask: list[np.ndarray] = []
        codes: list[int] = []
        for path, leaf in leaves(space):
            places = self.size + np.arange(spaces.flatdim(leaf))
            self.size += len(places)
            name = "/".join(map(str, path)) if path else "observation"
            if path in mask_paths:
                visible_mask.append(places)
            if masked and MASK in path[:2]:
                mask.append(places)
            elif (image := _as_image(leaf, places)) is not None:
                self.images.append(image.shape)
                self.image_names.append(name)
                pixels.append(image.ravel())
            else:
                others.append(places)
                boxed = isinstance(leaf, spaces.Box | spaces.MultiBinary) and leaf.shape
                self.shapes.append((name, leaf.shape if boxed else places.shape))
                codes += _code_lengths(leaf)
                if sum(side >= _IMAGE_LIKE_SIDE for side in leaf.shape or ()) >= 2:
                    self.near_images.append(leaf)
        self.hidden = sum(map(len, mask))
        self.mask = np.concatenate(mask or visible_mask) if mask or visible_mask else None
        self.pixels, self.others = _compact(pixels), _compact(others)
        self.choices = tuple(codes) if sum(codes) == sum(map(len, others)) and not pixels else ()


def leaves(space: spaces.Space, path: tuple = ()) -> Iterator[tuple[tuple, Any]]:
    """The spaces inside Dicts and Tuples, in the order of flattening, each after its keys."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from leaves(part, (*path, key))
    else:
        yield path, space


def matching_columns(given: spaces.Space, wanted: spaces.Space) -> np.ndarray | None:
    """Where each number of a frame of `wanted` lies in one of `given`, going by keys.

    None if the two differ in their keys, or a part in its size, its axes or its states.
    """
    found, start = {}, 0
    for path, leaf in leaves(given):
        found[path] = leaf, start + np.arange(spaces.flatdim(leaf))
        start += spaces.flatdim(leaf)
    parts = dict(leaves(wanted))
    if parts.keys() != found.keys() or not all(_alike(found[p][0], parts[p]) for p in parts):
        return None
    return np.concatenate([found[path][1] for path in parts])


def is_nested(space: spaces.Space) -> bool:
    """Whether the space has parts that go by key or position."""
    return isinstance(space, spaces.Dict | spaces.Tuple)


def _alike(one: Any, other: Any) -> bool:
    if _code_lengths(one) and _code_lengths(other):
        same_start = np.array_equal(np.ravel(one.start), np.ravel(other.start))
        return same_start and _code_lengths(one) == _code_lengths(other)
    return same_order(
        *((spaces.flatdim(s),) if _code_lengths(s) else s.shape for s in (one, other))
    )


def _code_lengths(space: spaces.Space) -> list[int]:
    if isinstance(space, spaces.MultiDiscrete):
        return space.nvec.ravel().tolist()
    return [int(space.n)] if isinstance(space, spaces.Discrete) else []


def _as_image(space: spaces.Space, places: np.ndarray) -> np.ndarray | None:
    """`places` as [height, width, channels], if the space is one of images."""
    if not (isinstance(space, spaces.Box) and space.dtype == np.uint8 and space.high.min() == 255):
        return None
    if len(space.shape) not in (2, 3):
        return None
    image = np.atleast_3d(places.reshape(space.shape))
    if image.shape[0] < min(image.shape[1:]):  # channels first
        image = np.moveaxis(image, 0, -1)
    return image if min(image.shape[:2]) >= _SMALLEST_SIDE else None


def _compact(parts: list[np.ndarray]) -> slice | np.ndarray:
    """The parts joined, as a slice where one will do, since that copies nothing."""
    places = np.concatenate(parts) if parts else np.arange(0)
    start = int(places[0]) if len(places) else 0
    return slice(start, start + len(places)) if (np.diff(places) == 1).all() else places
