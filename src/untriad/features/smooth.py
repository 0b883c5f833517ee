"""Smooth curves of the numeric columns, added to the linear features."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from untriad._base.arrays import Floats
from untriad._base.distinct import distinct_rows
from untriad._base.errors import InputError, whole
from untriad.features.base import checked
from untriad.features.linear import Linear
from untriad.features.scaling import checked_box, fit_box, widths
from untriad.features.schema import Schema

MAX_CURVES = 4096
_CLUSTERED_ROWS = 10_000


@dataclass(eq=False, repr=False)
class Fourier(Linear):
    """cos(π c·u) for each row c of `frequencies`, where u is the state's place in `box`, from 0 to 1."""

    kind: ClassVar[str] = "fourier"
    box: Floats
    frequencies: Floats

    def __post_init__(self) -> None:
        super().__post_init__()
        self.box = checked_box("box", self.box, self.schema)
        self.frequencies = checked("frequencies", self.frequencies, (None, len(self.mean)))
        if (np.abs(self.frequencies) > MAX_CURVES).any():
            raise InputError(f"The array 'frequencies' must hold no number above {MAX_CURVES:,}.")

    @staticmethod
    def fit(schema: Schema, sample: Floats, *, terms: int | None = None, bounds: Any = None) -> "Fourier":
        """The `terms` lowest frequencies, by the sum of c."""
        width = len(schema.numeric)
        terms = _usual_count(width) if terms is None else whole("terms", terms, 1, MAX_CURVES)
        lowest = list(itertools.islice(_frequencies(width), terms if width else 0))
        linear = Linear.fit(schema, sample).arrays()
        frequencies = np.reshape(lowest, (len(lowest), width))
        return Fourier(schema, **linear, box=fit_box(schema, sample, bounds), frequencies=frequencies)

    @property
    def _n_curves(self) -> int:
        return len(self.frequencies)

    def _curves(self, numbers: Floats, standard: Floats) -> Floats:
        angles = ((np.clip(numbers, *self.box) - self.box[0]) / widths(self.box)) @ (np.pi * self.frequencies.T)
        return np.cos(angles, out=angles)


def _frequencies(width: int) -> Iterator[Floats]:
    for total in itertools.count(1):
        # Single columns come first, so that a cut within a total favours no column.
        yield from (total * np.eye(1, width, j)[0] for j in range(width))
        for columns in itertools.combinations_with_replacement(range(width), total):
            if columns[0] != columns[-1]:
                yield np.bincount(columns, minlength=width).astype(np.float64)


@dataclass(eq=False, repr=False)
class RBF(Linear):
    """exp(−‖z − centre‖² / 2 radius²) for each centre, where z is the standardised state."""

    kind: ClassVar[str] = "rbf"
    centres: Floats
    radii: Floats

    def __post_init__(self) -> None:
        super().__post_init__()
        self.centres = checked("centres", self.centres, (None, len(self.mean)))
        self.radii = checked("radii", self.radii, (len(self.centres),))
        if ((self.radii < 1e-50) | (self.radii > 1e50)).any() or (np.abs(self.centres) > 1e100).any():
            raise InputError("The array 'radii' must be from 1e-50 to 1e50, and 'centres' must be standardised states.")

    @staticmethod
    def fit(schema: Schema, sample: Floats, *, centres: int | None = None, seed: int = 0) -> "RBF":
        """Centres by k-means, each as wide as the distance to its second nearest neighbour."""
        from scipy.cluster.vq import vq
        from scipy.spatial import KDTree

        width = len(schema.numeric)
        if centres is None:
            centres = min(_usual_count(width), max(2, len(sample) // 20))
        count = whole("centres", centres, 1, MAX_CURVES)
        linear = Linear.fit(schema, sample)
        if not width:
            return RBF(schema, **linear.arrays(), centres=np.empty((0, 0)), radii=np.empty(0))
        random = np.random.default_rng(seed)
        rows = random.choice(len(sample), min(len(sample), _CLUSTERED_ROWS), replace=False)
        points = (np.clip(sample[rows][:, schema.numeric], *linear.limits) - linear.mean) / linear.deviation
        places = random.permutation(distinct_rows(points))[:count]
        for _ in range(10):  # SciPy's own k-means warns of a centre that loses its points; here it is dropped
            nearest = vq(points, places)[0]
            sizes, sums = np.bincount(nearest), np.column_stack([np.bincount(nearest, each) for each in points.T])
            places = sums[sizes > 0] / sizes[sizes > 0, None]
        distances = KDTree(places).query(places, k=[min(3, len(places))])[0][:, 0]
        return RBF(schema, **linear.arrays(), centres=places, radii=np.where(distances > 1e-6, distances, 1.0))

    @property
    def _n_curves(self) -> int:
        return len(self.radii)

    def _curves(self, numbers: Floats, standard: Floats) -> Floats:
        # −‖z − c‖²/2 = z·c − ‖z‖²/2 − ‖c‖²/2, as one product.
        left = np.column_stack([standard, np.einsum("ij,ij->i", standard, standard), np.ones(len(standard))])
        right = np.vstack([self.centres.T, np.full(len(self.radii), -0.5), -0.5 * (self.centres**2).sum(axis=1)])
        exponents = left @ (right / self.radii**2)
        # Smaller values would have subnormal products, which are slow.
        return np.exp(np.clip(exponents, -100.0, 0.0, out=exponents), out=exponents)


def _usual_count(width: int) -> int:
    return {1: 10, 2: 35}.get(width, min(max(64, 2 * width), MAX_CURVES))
