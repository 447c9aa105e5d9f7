"""A differentiable decision tree that can grow, as its variables have room for more nodes."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tfrl.agents.lazy import keras, tf
from tfrl.agents.prolonet.rules import Branch, Node

_INITIAL_STD = 0.2  # of whatever starts at random


def _random_values(*shape: int) -> np.ndarray:
    """Random numbers from a Keras initialiser, so that the agent's seed decides them."""
    return keras.initializers.RandomNormal(stddev=_INITIAL_STD)(shape).numpy()


def random_branch(depth: int, num_features: int, num_actions: int) -> Branch:
    """A full tree of the given depth, with random conditions and leaves."""
    if not depth:
        return _random_values(num_actions)
    children = (random_branch(depth - 1, num_features, num_actions) for _ in range(2))
    return Node(_random_values(num_features), _random_values(1).item(), *children)


class SoftTree:
    """Mixes its leaves, each by the product of the soft decisions on the way to it.

    A leaf keeps its place in the variables whatever is split.

    Attributes:
        nodes: Each row is a node's weights and then its threshold.
        leaves: Each row is a leaf's scores.
        paths: [leaf, node] is 1 where the node must hold, and -1 where it must fail.
        size: The number of nodes in use. There is one more leaf than that.
        parts: What an optimiser trains.
    """

    def __init__(
        self,
        root: Branch,
        sharpness: float,
        action_scores: np.ndarray,
        num_features: int,
        spare_nodes: int,
    ) -> None:
        """Row i of `action_scores` is the leaf for a branch that names action i."""
        nodes: list[list[float]] = []
        leaves, routes = [], []

        def add(branch: Branch, route: dict[int, int]) -> None:
            if isinstance(branch, Node):
                index = len(nodes)
                nodes.append([*branch.weights, branch.threshold])
                add(branch.yes, route | {index: 1})
                add(branch.no, route | {index: -1})
            else:
                leaves.append(action_scores[branch] if isinstance(branch, int) else branch)
                routes.append([route.get(node, 0) for node in range(len(nodes))])

        add(root, {})
        room = max(len(nodes) + spare_nodes, 1)
        self.nodes = tf.Variable(_padded(nodes, room, num_features + 1))
        self.leaves = tf.Variable(_padded(leaves, room + 1, len(action_scores)))
        self.sharpness = tf.Variable(float(sharpness))
        self.paths = tf.Variable(_padded(routes, room + 1, room), trainable=False)
        self.size = tf.Variable(len(nodes), dtype=tf.int64, trainable=False)
        self.parts = [self.nodes, self.leaves, self.sharpness]

    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        """Scores [B, actions] for features [B, F]."""
        return self.reach(features) @ self.leaves

    def margins(self, features: tf.Tensor, nodes: tf.Tensor) -> tf.Tensor:
        """The logits [B, N] that each of N nodes holds."""
        return self.sharpness * (
            tf.matmul(features, nodes[:, :-1], transpose_b=True) - nodes[:, -1]
        )

    def reach(self, features: tf.Tensor) -> tf.Tensor:
        """Each leaf's share, [B, leaves]. They sum to 1."""
        margins = self.margins(features, self.nodes)
        log_shares = tf.matmul(
            tf.math.log_sigmoid(tf.concat([margins, -margins], axis=-1)),
            tf.nn.relu(tf.concat([self.paths, -self.paths], axis=-1)),
            transpose_b=True,
        )
        return tf.where(self.in_use(), tf.exp(log_shares), 0.0)

    def in_use(self) -> tf.Tensor:
        """A mask of the rows of `leaves` that are in use."""
        return tf.range(self.leaves.shape[0], dtype=tf.int64) <= self.size

    def split(self, leaf: tf.Tensor, node: tf.Tensor, children: tf.Tensor) -> None:
        """Puts a node in a leaf's place. The first child takes the leaf's row."""
        index = self.size.value()
        rows = tf.stack([leaf, index + 1])[:, None]
        turn = tf.one_hot(index, self.nodes.shape[0])
        self.paths.scatter_nd_update(rows, self.paths[leaf] + tf.stack([turn, -turn]))
        self.leaves.scatter_nd_update(rows, children)
        self.nodes.scatter_nd_update(index[None, None], node[None])
        self.size.assign_add(1)

    def root(self) -> Branch:
        """The tree as it is now, for the absolute value of `sharpness`, which may change sign."""
        nodes = self.nodes.numpy() * np.sign(self.sharpness.numpy())
        leaves, paths = self.leaves.numpy(), self.paths.numpy()

        def branch(rows: np.ndarray, start: int) -> Branch:
            if len(rows) == 1:
                return leaves[rows[0]]
            # A node comes after those above it, so the first that all these pass is their top.
            index = start + int(paths[rows, start:].all(axis=0).argmax())
            yes, no = (branch(rows[paths[rows, index] == side], index + 1) for side in (1, -1))
            return Node(nodes[index, :-1], float(nodes[index, -1]), yes, no)

        return branch(np.arange(int(self.size) + 1), 0)


class ShadowTree:
    """A tree that is one level deeper: each leaf is a twig, a random node with two children."""

    def __init__(self, make_tree: Callable[[], SoftTree]) -> None:
        self.trunk = trunk = make_tree()
        count, actions = trunk.leaves.shape
        self.twigs = tf.Variable(_random_values(count, trunk.nodes.shape[1]))
        self.children = tf.Variable(_random_values(count, 2, actions))
        trunk.leaves = tf.Variable(trunk.leaves, trainable=False)  # the twigs stand in for them
        trunk.parts = [trunk.nodes, trunk.sharpness]
        self.parts = [*trunk.parts, self.twigs, self.children]

    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        """Scores [B, actions] for features [B, F]."""
        reach = self.trunk.reach(features)
        yes = reach * tf.sigmoid(self.trunk.margins(features, self.twigs))
        return yes @ self.children[:, 0] + (reach - yes) @ self.children[:, 1]

    def split(self, leaf: tf.Tensor, seed: tf.Tensor) -> None:
        """Makes a twig part of the trunk, with a new twig at each of its two ends."""
        self.trunk.split(leaf, self.twigs[leaf], self.children[leaf])
        rows = tf.stack([leaf, self.trunk.size])[:, None]
        seeds = tf.unstack(tf.random.split(seed))
        for part, part_seed in zip((self.twigs, self.children), seeds, strict=True):
            fresh = tf.random.stateless_normal([2, *part.shape[1:]], part_seed, stddev=_INITIAL_STD)
            part.scatter_nd_update(rows, fresh)


def _padded(rows: list, count: int, width: int) -> np.ndarray:
    array = np.zeros((count, width), np.float32)
    for target, row in zip(array, rows, strict=False):
        target[: len(row)] = row
    return array
