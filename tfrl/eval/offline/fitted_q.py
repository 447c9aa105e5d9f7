"""Fitted Q evaluation (Le et al. 2019, arXiv:1903.08738): a policy's value from logged data.

With values that are linear in fixed features, the limit of its regressions is the solution of one
linear system (LSTD; Bradtke and Barto 1996). So it takes no gradient steps, and is quick enough to
be solved again for each replicate of the jackknife.
"""

from collections.abc import Callable

import numpy as np

from tfrl.eval.offline.logged_steps import LoggedSteps, index_blocks

_RIDGES = 4.0 ** np.arange(12)  # in rows
_HINGES, _MAX_KNOTS = 96, 8
# Values under a continuous action often follow curved dynamics, which a long log can show.
_MIN_HIDDEN, _MAX_HIDDEN, _ROWS_PER_HIDDEN = 128, 320, 300
_MAX_PRODUCTS, _MAX_ACTIONS = 120, 100
# Smaller features need larger weights, so the ridge favours a linear fit over a nonlinear one.
_NONLINEAR_SCALE = 0.3
_SAMPLE_ROWS = 10_000


class Features:
    """The fixed features in which values and propensities are linear.

    They are a constant, each number of the state, hinges in each, and a random layer of ReLUs. The
    policy's action counts as part of the state, as values jump where that changes. The history
    comes last, and only linearly, since a policy takes it beyond what the log shows.
    """

    def __init__(self, steps: LoggedSteps, seed: int) -> None:
        self._steps = steps
        generator = np.random.default_rng(seed)
        sample = steps.state[:: max(len(steps.state) // _SAMPLE_ROWS, 1)]
        self._actions = None
        if steps.num_actions:
            actions, counts = np.unique(steps.chosen, return_counts=True)
            self._actions = actions[np.argsort(-counts, kind="stable")[:_MAX_ACTIONS]]
        self._action_scale = 1 / np.maximum(steps.action.std(axis=0), 1e-6)
        self._action_mean = steps.action.mean(axis=0)

        varied = np.flatnonzero([len(np.unique(column)) > 2 for column in sample.T])
        count = min(_HINGES // max(len(varied), 1), _MAX_KNOTS)
        self._hinged = varied.repeat(count)
        quantiles = np.arange(1, count + 1) / (count + 1)
        self._knots = np.quantile(sample, quantiles, axis=0).T[varied].ravel()

        width = sample.shape[1] + self._code(steps.chosen[:1]).shape[1]
        hidden = 0 if steps.num_actions else len(steps.state) // _ROWS_PER_HIDDEN
        hidden = min(max(hidden, _MIN_HIDDEN), _MAX_HIDDEN)
        self._nonlinear_scale = _NONLINEAR_SCALE * hidden / _MIN_HIDDEN
        # ReLUs that each read a few numbers find the interactions that tables tend to have.
        reads = generator.random((width, hidden)) < 3 / width
        reads[generator.integers(width, size=hidden), np.arange(hidden)] = True
        self._weights = generator.normal(size=reads.shape) * reads / np.sqrt(reads.sum(axis=0))
        self._biases = generator.uniform(-1.5, 0.5, hidden)

    def now(self, rows: np.ndarray) -> np.ndarray:
        """Returns the features of the rows' states, shape [rows, features], the constant first."""
        steps = self._steps
        return self._of(steps.state[rows], steps.chosen[rows], steps.history[rows])

    def next(self, rows: np.ndarray) -> np.ndarray:
        """Returns the features of the states that follow the rows."""
        steps = self._steps
        return self._of(steps.next_state[rows], steps.next_chosen[rows], steps.next_history[rows])

    def advantage_features(self, rows: np.ndarray) -> np.ndarray:
        """Returns the features of a continuous action's advantage, which are 0 at the policy's."""
        state = self._steps.state[rows]
        chosen = self._code(self._steps.chosen[rows])
        logged = self._code(self._steps.action[rows])
        step = logged - chosen
        relus = self._relus(state, logged) - self._relus(state, chosen)
        nonlinear = np.hstack([_products(state, step), relus])
        return np.hstack([step, logged**2 - chosen**2, self._nonlinear_scale * nonlinear])

    def regress(self, targets: np.ndarray, controls: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Regresses targets on states and controls. Returns the fit, and the history's weights."""
        blocks = index_blocks(np.arange(len(targets)))
        gram, moments = np.zeros((2, 1, 1))
        for rows in blocks:
            inputs = np.hstack([controls[rows], self.now(rows)])
            gram, moments = gram + inputs.T @ inputs, moments + inputs.T @ targets[rows]
        ridge = np.where(np.arange(len(gram)) == controls.shape[1], 1e-9, 1)
        weights = np.linalg.solve(gram + np.diag(ridge), moments)
        fit = [np.hstack([controls[rows], self.now(rows)]) @ weights for rows in blocks]
        return np.concatenate(fit), weights[len(weights) - self._steps.history.shape[1] :]

    def _of(self, state: np.ndarray, chosen: np.ndarray, history: np.ndarray) -> np.ndarray:
        code = self._code(chosen)
        hinges = np.maximum(state[:, self._hinged] - self._knots, 0)
        nonlinear = np.hstack([hinges, self._relus(state, code), _products(state, code)])
        nonlinear = self._nonlinear_scale * nonlinear
        return np.hstack([np.ones((len(state), 1)), state, code, nonlinear, history])

    def _code(self, action: np.ndarray) -> np.ndarray:
        if self._actions is None:
            return ((action - self._action_mean) * self._action_scale).clip(-6, 6)
        return 1.0 * (action[:, None] == self._actions)

    def _relus(self, state: np.ndarray, code: np.ndarray) -> np.ndarray:
        return np.maximum(np.hstack([state, code]) @ self._weights + self._biases, 0)


def _products(state: np.ndarray, code: np.ndarray) -> np.ndarray:
    if state.shape[1] * code.shape[1] > _MAX_PRODUCTS:
        return state[:, :0]
    return (state[:, :, None] * code[:, None]).reshape(len(state), -1)


class FittedValues:
    """The state values of a policy, fitted on each replicate of the units.

    The steps' controls take part in each row's equation but not in its value, which is therefore
    that of an average period and unit.

    Attributes:
        initial: The replicates of the mean value of the episodes' first states.
    """

    def __init__(
        self,
        steps: LoggedSteps,
        features: Features,
        discount: float,
        weights: np.ndarray,
        with_advantage: bool = False,
    ) -> None:
        """Fits the values of the actions in the rows that have `weights`.

        With `with_advantage`, a continuous action is corrected for its distance from the policy's.
        """
        self._steps = steps
        self._features = features
        self._with_advantage = with_advantage
        self._weights = weights / weights[weights > 0].mean()
        gram, systems, rewards = self._sums(discount)
        penalised = np.diag(np.r_[1e-9, np.ones(len(gram) - 1)])
        ridge = _stable_ridge(gram, gram - systems[0], penalised, discount) * penalised
        systems += ridge
        self._solutions = np.linalg.solve(systems, rewards[..., None])[..., 0]
        self._system = systems[0].copy()  # a view would keep every replicate's in memory
        self.initial = steps.mean(self._values(features.now, steps.starts))

    def visits(self) -> np.ndarray:
        """Returns the weights under which the fitted rows' rewards add up to the value.

        They estimate how often the policy comes by each row. A negative one is an extrapolation.
        """
        steps, first = self._steps, np.zeros(len(self._system))
        for rows in index_blocks(steps.starts):
            features = self._features.now(rows)
            first[: features.shape[1]] += features.sum(axis=0) / len(steps.starts)
        dual = np.linalg.solve(self._system.T, first)
        blocks = index_blocks(np.flatnonzero(self._weights))
        return np.concatenate([self._weights[rows] * (self._now(rows) @ dual) for rows in blocks])

    def after(self, rows: np.ndarray) -> np.ndarray:
        """Returns the next state's value, shape [replicates, rows], or 0 where the task ended."""
        values = np.zeros((len(self._solutions), len(rows)))
        going = ~self._steps.terminated[rows]
        values[:, going] = self._values(self._features.next, rows[going])
        return values

    def controlled(self) -> np.ndarray:
        """Returns the part of each reward that the fit puts down to its period, unit or label."""
        controls, solution = self._steps.controls, self._solutions[0]
        return controls @ solution[len(solution) - controls.shape[1] :]

    def _values(self, of: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
        values = np.empty((len(self._solutions), len(rows)))
        for block in index_blocks(np.arange(len(rows))):
            features = of(rows[block])
            values[:, block] = self._solutions[:, : features.shape[1]] @ features.T
        return values

    def _sums(self, discount: float) -> tuple[np.ndarray, ...]:
        """Sums f f' over all rows, and f (f - discount f_next)' and f r over each replicate."""
        steps, weights = self._steps, self._weights
        size = self._now(np.arange(1)).shape[1]
        gram = np.zeros((size, size))
        systems = np.zeros((len(steps.members), size, size))
        rewards = np.zeros((len(steps.members), size))
        group_of = steps.members.argmin(axis=0).repeat(steps.lengths)  # 0 with one unit
        for group in np.unique(group_of):
            for rows in index_blocks(np.flatnonzero((group_of == group) & (weights > 0))):
                now = self._now(rows)
                following = self._features.next(rows)
                following[steps.terminated[rows]] = 0
                weighted = now.T * weights[rows]
                square = weighted @ now
                gram += square
                systems[group] += square
                systems[group, :, : following.shape[1]] -= discount * weighted @ following
                rewards[group] += weighted @ steps.reward[rows]
        for sums in systems, rewards:  # each replicate has all groups but one
            sums[0] = sums.sum(axis=0)
            sums[1:] = sums[0] - sums[1:]
        return gram, systems, rewards

    def _now(self, rows: np.ndarray) -> np.ndarray:
        advantage = [self._features.advantage_features(rows)] if self._with_advantage else []
        return np.hstack([self._features.now(rows), *advantage, self._steps.controls[rows]])


def _stable_ridge(
    gram: np.ndarray, onward: np.ndarray, penalised: np.ndarray, discount: float
) -> float:
    """Returns the least ridge with which the regressions converge. Off-policy, they need not."""
    for ridge in _RIDGES:
        backup = np.linalg.solve(gram + ridge * penalised, onward)
        if abs(np.linalg.eigvals(backup)).max() < (1 + discount) / 2:
            break
    return ridge


def value_bounds(steps: LoggedSteps, discount: float) -> tuple[float, float]:
    """Returns the bounds of any policy's value, if the log has shown the extreme rewards."""
    horizon = 1 / (1 - discount) if discount < 1 else int(steps.lengths.max())
    going, last = steps.reward[~steps.terminated], steps.reward[steps.terminated]
    bounds = []
    for extreme in np.min, np.max:
        endless = [horizon * extreme(going)] if going.size else []
        ending = [extreme(last)] if last.size else []
        late = [endless[0] + ending[0]] if discount == 1 and endless and ending else []
        bounds.append(float(extreme(endless + ending + late)))
    return bounds[0], bounds[1]
