import numpy as np

from tfrl.normalization.moments import RunningMoments


def test_bounds_scale_a_feature_and_one_without_them_keeps_its_values():
    moments = RunningMoments([2])
    moments.fix_to_bounds(np.array([0.0, -np.inf]), np.array([4.0, np.inf]))
    np.testing.assert_allclose(moments.normalize(np.float32([[3, 50]])), [[0.5, 50]], rtol=1e-6)
