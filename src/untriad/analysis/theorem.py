"""What Theorem 2 of the paper demands before it guarantees that discounted evaluation converges.

For any ξ in (0, 1): `‖X‖ < 2(1 − ξ)√η / (γ‖P‖_D)`, `R₁ > ‖r‖/(2ξ√η) + 1` and `R₁ − ξ < R₂ < R₁`.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from untriad._base.arrays import Floats
from untriad.algorithms import Algorithm
from untriad.analysis.forms import form_of
from untriad.solvers.transitions import WeightedTransitions


@dataclass(frozen=True)
class Demand:
    ridge: float  # the bound as ξ tends to 0; infinite if the policy takes an action that the data never does
    outer_radius: float  # with ξ = 1/2, which needs four times that ridge


def demand(transitions: WeightedTransitions, algorithm: Algorithm) -> Demand | None:
    """None for control, average reward and other rules. The transitions are a problem's: their rows are the next."""
    policy, shares = transitions.policy, transitions.shares
    if policy is None or algorithm.differential or algorithm.gradient or not form_of(transitions, algorithm).paper:
        return None
    visited = shares > 0

    def onward(mass: Floats) -> Floats:
        return (transitions.arrivals(mass)[:, None] * policy).ravel()

    if onward(shares)[~visited].any():
        return Demand(np.inf, np.inf)
    inverse = np.divide(1, np.sqrt(shares), out=np.zeros(len(shares)), where=visited)

    def there_and_back(vector: Floats) -> Floats:
        ahead = transitions.expected(((inverse * vector).reshape(policy.shape) * policy).sum(axis=1))
        return inverse * onward(shares * ahead)

    features = transitions.features
    try:
        stretch = _largest(there_and_back, len(shares))
        size = _largest(lambda weights: (visited * (features @ weights)) @ features, transitions.n_features)
    except ArpackError:  # an estimate would be too low, and so promise what the theorem does not
        return None
    ridge = transitions.discount**2 * size * stretch / 4
    rewards = float(np.linalg.norm(transitions.rewards[visited]))
    return Demand(ridge, 1 + rewards / np.sqrt(4 * ridge) if ridge > 0 else np.inf)


def _largest(product: Callable[[Floats], Floats], size: int) -> float:
    """The largest eigenvalue of a positive semi-definite operator."""
    if size <= 20:
        return float(np.linalg.eigvalsh([product(axis) for axis in np.eye(size)])[-1])
    start = product(np.random.default_rng(0).random(size))
    if not start.any():
        return 0.0
    return float(eigsh(LinearOperator((size, size), product, dtype=float), 1, v0=start, ncv=10, tol=1e-5)[0][0])
