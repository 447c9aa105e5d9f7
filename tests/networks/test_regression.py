import numpy as np
import pytest

from tfrl.networks.behavior import is_fixed
from tfrl.networks.regression import Regression


def fitted(inputs, targets, linear=slice(0)):
    model = Regression(inputs.shape[1], targets.shape[1], linear)
    model.fit(inputs, targets, (np.arange(len(inputs)) % 8 == 0)[None], 600, 0)
    return lambda rows: [each.numpy() for each in model(np.float32(rows))]


def test_it_extrapolates_a_line_follows_a_curve_and_finds_the_noise_in_any_units():
    generator = np.random.default_rng(0)
    x, noise = generator.normal(size=(2, 3_000))
    targets = np.c_[5e3 + 40 * x, 1e-4 * (abs(x) + 0.05 * noise), noise * np.where(x > 0, 3, 1)]
    mean, std = fitted(1e3 + 50 * x[:, None], targets)(1e3 + 50 * np.array([[-1], [1], [20]]))
    assert mean[2, 0] == pytest.approx(5_800, abs=1)
    assert mean[:2, 1] == pytest.approx([1e-4, 1e-4], rel=0.05)
    assert std[:2, 2] == pytest.approx([1, 3], rel=0.2)


@pytest.mark.parametrize("noise", [0, 20])
def test_a_fits_error_at_a_switch_over_is_told_from_noise(noise):
    generator = np.random.default_rng(0)
    states = generator.normal(size=(1_500, 2))
    entries = 200 * np.sign(states[:, :1]) + noise * generator.normal(size=(1_500, 1))
    residuals = entries - fitted(states, entries)(states)[0]
    assert is_fixed(states, entries, residuals).tolist() == [not noise]
