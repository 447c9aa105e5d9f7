"""Running statistics, and the normalisers of observations and rewards."""

from tfrl.normalization.observations import ObservationStandardizer
from tfrl.normalization.outliers import RewardGate, is_wild
from tfrl.normalization.rewards import DatasetNormalizer, ValueNormalizer

__all__ = [
    "DatasetNormalizer",
    "ObservationStandardizer",
    "RewardGate",
    "ValueNormalizer",
    "is_wild",
]
