"""Linear features (a constant, the numbers standardised, the categories one-hot), and smooth curves added to them."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from untriad._base.arrays import Floats, Matrix
from untriad._base.distinct import distinct_rows
from untriad._base.errors import InputError, whole
from untriad._base.memory import require
from untriad.features.maps import FeatureMap, checked, checked_box, checked_states, fit_box, inliers, one_hot, widths
from untriad.features.schema import Schema

_DENSE_LABELS = 64  # with more labels than this the rows are sparse
_COMMON_LABELS = 64  # a new label is a mix of at most this many, so that its row stays short
_CACHED = 2**16  # entries that are worked out at once, so that they stay in the processor's cache
MAX_CURVES = 4096
_CLUSTERED_ROWS = 10_000


@dataclass(eq=False, repr=False)
class Linear(FeatureMap):
    """Numbers are clipped to `limits`, then become (x − mean) / deviation. A new label is the mix `shares`.

    A gap counts as the mean, and sets an indicator of its own if the column is known to have gaps.
    """

    kind: ClassVar[str] = "linear"
    limits: Floats
    mean: Floats
    deviation: Floats
    shares: Floats

    def __post_init__(self) -> None:
        self.limits = checked_box("limits", self.limits, self.schema)
        self.mean = checked("mean", self.mean, (len(self.schema.numeric),))
        self.deviation = checked("deviation", self.deviation, self.mean.shape)
        self.shares = checked("shares", self.shares, (sum(self.schema.categories.values()),))
        if ((self.shares < 0) | (self.shares > 1)).any():
            raise InputError("The array 'shares' must hold numbers from 0 to 1.")
        with np.errstate(all="ignore"):
            if not (np.abs((self.limits - self.mean) / self.deviation) < 1e100).all():
                raise InputError("The array 'deviation' is too small for the limits.")

    @staticmethod
    def fit(schema: Schema, sample: Floats) -> "Linear":
        scales = np.empty((4, len(schema.numeric)))
        for place, j in enumerate(schema.numeric):
            values = inliers(sample[:, j])
            low, high = values.min(), values.max()
            width = high - low
            unit = (values - low) / (width or 1.0)  # the squares of the values themselves may overflow
            scales[:, place] = low - width, high + width, low + width * unit.mean(), width * unit.std() or 1.0
        shares = [_shares(sample[:, j], count) for j, count in schema.categories.items()]
        return Linear(schema, scales[:2], scales[2], scales[3], np.concatenate([np.empty(0), *shares]))

    @property
    def size(self) -> int:
        return 1 + len(self.mean) + self._n_curves + len(self.schema.gapped) + len(self.shares)

    @property
    def _n_curves(self) -> int:
        return 0

    def _curves(self, numbers: Floats, standard: Floats) -> Floats:
        """The features that a subclass adds, from the numeric columns as given and as standardised."""
        return numbers[:, :0]

    def with_constant(self, encoded: Floats) -> Matrix:
        return self._transform(checked_states(self.schema, encoded), 1)

    def _transform(self, encoded: Floats, ones: int = 0) -> Matrix:
        """With so many columns of `ones` at the end."""
        labels, start = [], 0
        for j, count in self.schema.categories.items():
            labels.append(one_hot(encoded[:, j], self.shares[start : start + count]))
            start += count
        width = self.size - len(self.shares)
        if len(self.shares) > _DENSE_LABELS:
            numeric, last = self._numeric(encoded, width), np.ones((len(encoded), ones))
            return sparse.hstack([sparse.csr_array(numeric), *labels, sparse.csr_array(last)], format="csr")
        result = self._numeric(encoded, self.size + ones)
        for block in labels:
            result[:, width : width + block.shape[1]] = block.toarray()
            width += block.shape[1]
        result[:, width:] = 1
        return result

    def _numeric(self, encoded: Floats, width: int) -> Floats:
        """Rows of `width` that begin with the constant, the standardised numbers, the curves and the gaps."""
        require(8 * len(encoded) * width, f"Holding {width:,} features of {len(encoded):,} states")
        result, curves = np.empty((len(encoded), width)), 1 + len(self.mean)
        step, gaps = max(_CACHED // width, 64), curves + self._n_curves
        for start in range(0, len(encoded), step):
            rows = result[start : start + step]
            numbers = np.asfortranarray(encoded[start : start + step, self.schema.numeric])  # short rows are slow
            numbers = _filled(numbers, self.mean)
            standard = np.minimum(np.maximum(numbers, self.limits[0]), self.limits[1])
            standard -= self.mean
            standard /= self.deviation
            rows[:, 0], rows[:, 1:curves] = 1, standard
            rows[:, curves:gaps] = self._curves(numbers, standard)
        result[:, gaps : gaps + len(self.schema.gapped)] = np.isnan(encoded[:, self.schema.gapped])
        return result


def _filled(numbers: Floats, centre: Floats) -> Floats:
    return np.where(gaps, centre, numbers) if (gaps := np.isnan(numbers)).any() else numbers


def _shares(indices: Floats, count: int) -> Floats:
    seen = np.bincount(indices[indices >= 0].astype(np.intp), minlength=count).astype(np.float64)
    if not seen.any():
        seen += 1
    seen[np.argsort(-seen, kind="stable")[_COMMON_LABELS:]] = 0
    return seen / seen.sum()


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
        numbers = _filled(sample[rows][:, schema.numeric], linear.mean)
        points = (np.clip(numbers, *linear.limits) - linear.mean) / linear.deviation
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
