"""States as users give them, and the features φ(s) that are fitted to them."""

from untriad.features.choosing import KINDS, LEARNED, MAPS, fit_features
from untriad.features.custom import Custom
from untriad.features.maps import FeatureMap
from untriad.features.schema import Column, Schema
from untriad.features.tabular import Tabular
from untriad.features.tiles import Tiles

__all__ = ["KINDS", "LEARNED", "MAPS", "Column", "Custom", "FeatureMap", "Schema", "Tabular", "Tiles", "fit_features"]
