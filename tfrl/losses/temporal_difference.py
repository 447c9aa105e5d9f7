"""One-step targets, and the regression onto them."""

import tensorflow as tf

HISTOGRAM_STD = 0.75  # in spacings of the atoms


def check_same_shape(first: tf.Tensor, *others: tf.Tensor) -> None:
    """Refuses arrays that would broadcast, as [B, 1] does against [B] to give [B, B]."""
    for other in others:
        tf.TensorShape(first.shape).assert_is_compatible_with(other.shape)


def td_target(
    reward: tf.Tensor, terminated: tf.Tensor, next_value: tf.Tensor, discount: float | tf.Tensor
) -> tf.Tensor:
    """The reward plus the discounted next value, which a termination (but no time limit) drops.

    Args:
        reward: Shape [B].
        terminated: Booleans, shape [B].
        next_value: Value of the next observation, shape [B]. Gradients flow through it.
        discount: The discount factor, in [0, 1].
    """
    check_same_shape(reward, next_value)
    return reward + discount * tf.where(terminated, 0.0, next_value)


def squared_error(value: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """Mean squared error over the batch.

    Args:
        value: Predictions, shape [B].
        target: Shape [B]. Receives no gradient.
    """
    check_same_shape(value, target)
    return tf.reduce_mean(tf.square(value - tf.stop_gradient(target)))


def huber_loss(
    value: tf.Tensor, target: tf.Tensor, *, threshold: float = 1.0, weights: tf.Tensor | None = None
) -> tf.Tensor:
    """Like `squared_error`, but halved, and linear for large errors.

    Args:
        value: Predictions, shape [B].
        target: Shape [B]. Receives no gradient.
        threshold: The error at which the loss turns from a parabola into a line.
        weights: If given, each example's loss is multiplied by its weight, shape [B].
    """
    check_same_shape(value, target)
    error = tf.abs(value - tf.stop_gradient(target))
    line = threshold * (error - threshold / 2)
    return weighted_mean(tf.where(error < threshold, 0.5 * tf.square(error), line), weights)


def weighted_mean(losses: tf.Tensor, weights: tf.Tensor | None) -> tf.Tensor:
    """The mean of losses [B], each times its weight if there are any."""
    if weights is None:
        return tf.reduce_mean(losses)
    check_same_shape(losses, weights)
    return tf.reduce_mean(weights * losses)


def project_distribution(
    values: tf.Tensor, probabilities: tf.Tensor, atoms: tf.Tensor
) -> tf.Tensor:
    """Shares each value's probability between the two nearest atoms (arXiv:1707.06887, eq. 7).

    Args:
        values: Shape [B, N]. Those beyond the atoms go to the outermost.
        probabilities: The values' probabilities, shape [B, N].
        atoms: Evenly spaced and rising, shape [N].

    Returns:
        The atoms' probabilities, shape [B, N].
    """
    count = atoms.shape[0]
    positions = (values - atoms[0]) / (atoms[-1] - atoms[0]) * (count - 1)
    positions = tf.clip_by_value(positions, 0.0, count - 1.0)
    # Never the last atom, so that there is always one above, and no mass is lost on an exact hit.
    below = tf.minimum(tf.cast(positions, tf.int32), count - 2)
    upper = probabilities * (positions - tf.cast(below, tf.float32))
    cells = below + count * tf.range(tf.shape(values)[0])[:, None]
    shares = tf.math.unsorted_segment_sum(
        tf.stack([probabilities - upper, upper]), tf.stack([cells, cells + 1]), tf.size(values)
    )
    return tf.reshape(shares, tf.shape(values))


def gaussian_histogram(values: tf.Tensor, atoms: tf.Tensor) -> tf.Tensor:
    """Each value as a narrow Gaussian over the atoms (HL-Gauss, arXiv:2403.03950).

    Args:
        values: Of any shape. Those beyond the atoms go to the outermost.
        atoms: Evenly spaced and rising, shape [N]. The Gaussian's width is 0.75 spacings.

    Returns:
        Probabilities, shape [..., N], in proportion to the density at each atom.
    """
    values = tf.clip_by_value(values, atoms[0], atoms[-1])
    distances = (atoms - values[..., None]) / (HISTOGRAM_STD * (atoms[1] - atoms[0]))
    return tf.nn.softmax(-0.5 * tf.square(distances))


def lap_priority(error: tf.Tensor, min_priority: float, exponent: float) -> tf.Tensor:
    """The replay priorities of TD errors [B], as in LAP (arXiv:2007.06049)."""
    return tf.maximum(abs(error), min_priority) ** exponent


def prioritized_huber_loss(
    value: tf.Tensor, target: tf.Tensor, importance: tf.Tensor | None, min_priority: float
) -> tf.Tensor:
    """The Huber loss of a batch that was drawn by `lap_priority`.

    LAP needs no weights, as its loss is squared only where all priorities are equal: up to
    `min_priority`. A threshold far below 1 would fit the targets' median in place of their mean, so
    there the threshold stays at 1, and the `importance` weights undo the priorities.
    """
    if min_priority >= 1:
        return huber_loss(value, target, threshold=min_priority)
    return huber_loss(value, target, weights=importance)
