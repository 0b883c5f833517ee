"""States as users give them, and the features φ(s) that are fitted to them."""

from untriad._base.arrays import Matrix
from untriad.features.bases import RBF, Fourier, Linear
from untriad.features.choosing import KINDS, MAPS, MAX_TABULAR_STATES, fit_features
from untriad.features.custom import Custom
from untriad.features.maps import FeatureMap
from untriad.features.schema import Column, Schema
from untriad.features.tabular import Tabular
from untriad.features.tiles import Tiles

__all__ = [
    "KINDS",
    "MAPS",
    "MAX_TABULAR_STATES",
    "RBF",
    "Column",
    "Custom",
    "FeatureMap",
    "Fourier",
    "Linear",
    "Matrix",
    "Schema",
    "Tabular",
    "Tiles",
    "fit_features",
]
