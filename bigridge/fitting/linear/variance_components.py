"""The restricted likelihood of y ~ N(Fθ, σ²(K/α + I)) at every α, from the spectrum of K.

On the m dimensions that F leaves, let s = α/(λ + α) for each eigenvalue λ of K, and let c be the
square of y's component along it. The best σ² is Σ c s/m, and REML minimises σ²·(Π 1/s)^(1/m). That
is Wahba's GML score. It is a mean squared error: the geometric mean of the variances with which
each row is predicted from those before it.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from bigridge.linalg.quadrature import Rule

_PER_DECADE = 4


class Estimate(NamedTuple):
    alpha: float
    heritability: float
    sampling_error: float  # of the heritability, as are the next
    probing_error: float
    noise: float
    df: float

    @property
    def standard_error(self) -> float:
        return float(np.hypot(self.sampling_error, self.probing_error))


def _shrinkage(alpha: float, nodes: np.ndarray) -> np.ndarray:
    return alpha / (nodes + alpha)


@dataclass(frozen=True)
class Eigenvalues:
    """Of K, with masses that add up to m."""

    rule: Rule
    probes: list[Rule]  # whose estimate the rule is, unless it is exact

    @classmethod
    def probed(cls, probes: list[Rule], size: int, trace: float) -> "Eigenvalues":
        """Of a matrix with so many, and this trace.

        Most of the noise in Σ f(λ) is that of its linear part, which the trace gives exactly. So
        the masses are tilted until they have it, as a regression on that control variate would do.
        """
        probes = [Rule(nodes, masses * size / masses.sum()) for nodes, masses in probes]
        nodes, masses = (np.concatenate(part) for part in zip(*probes, strict=True))
        masses /= len(probes)
        deviations = nodes - (mean := masses @ nodes / size)
        if (squares := masses @ deviations**2) > 1e-20 * size * mean**2:
            masses *= 1 + (trace - size * mean) * deviations / squares
        return cls(Rule(nodes, masses), probes)

    def probing_noise(self, alpha: float) -> float:
        """The standard error of Σ s, from how the probes differ once that line is taken out."""
        if not self.probes:
            return 0.0
        nodes, masses = (np.concatenate(part) for part in zip(*self.probes, strict=True))
        deviations = nodes - np.average(nodes, weights=masses)
        slope = (masses * deviations) @ _shrinkage(alpha, nodes) / (masses @ deviations**2 or 1)
        sums = [rule.sum(lambda x: _shrinkage(alpha, x) - slope * x) for rule in self.probes]
        return float(np.std(sums, ddof=1) / np.sqrt(len(sums)))


@dataclass(frozen=True)
class Likelihood:
    eigenvalues: Eigenvalues
    components: Rule  # of y
    m: int
    mean_diagonal: float  # t = tr K/n
    bounds: tuple[float, float]  # beyond which α makes no difference, or rounding decides

    def variance(self, alpha: float) -> float:
        return self.components.sum(partial(_shrinkage, alpha)) / self.m

    def errors(self, alphas: np.ndarray) -> np.ndarray:
        return np.array([self._error(alpha) for alpha in np.maximum(alphas, self.bounds[0])])

    def _error(self, alpha: float) -> float:
        log_determinant = self.eigenvalues.rule.sum(lambda nodes: np.log1p(nodes / alpha))
        return float(self.variance(alpha) * np.exp(log_determinant / self.m))

    def _slope(self, log_alpha: float) -> float:
        """Of the error's logarithm."""
        alpha = np.exp(log_alpha)
        fitted = self.components.sum(lambda x: _shrinkage(alpha, x) * x / (x + alpha))
        return fitted / (self.variance(alpha) or 1) / self.m - self._df(alpha) / self.m

    def _df(self, alpha: float) -> float:
        return self.eigenvalues.rule.sum(lambda nodes: nodes / (nodes + alpha))

    def best(self, among: np.ndarray | None) -> float:
        """Of those given, or of all. A tie goes to the larger α."""
        if among is not None:
            return float(among[np.lexsort((-among, self.errors(among)))[0]])
        low, high = np.log(self.bounds)
        logs = np.linspace(high, low, round(_PER_DECADE * (high - low) / np.log(10)))
        k = int(self.errors(np.exp(logs)).argmin())
        above, below = logs[max(k - 1, 0)], logs[min(k + 1, logs.size - 1)]
        is_inside = self._slope(below) < 0 < self._slope(above)
        return float(np.exp(brentq(self._slope, below, above) if is_inside else logs[k]))

    def at(self, alpha: float) -> Estimate:
        """Fisher's information for log α is ½ Σ (s − mean s)², once σ² is taken out."""
        least, rule = max(alpha, self.bounds[0]), self.eigenvalues.rule
        mean = rule.sum(partial(_shrinkage, least)) / self.m
        curvature = max(rule.sum(lambda nodes: (_shrinkage(least, nodes) - mean) ** 2), 1e-300)
        heritability = self.mean_diagonal / (self.mean_diagonal + least)
        slope = heritability * least / (self.mean_diagonal + least)  # of that, in log α
        sampling = slope * np.sqrt(2 / curvature)
        probing = slope * self.eigenvalues.probing_noise(least) / curvature
        noise = np.sqrt(self.variance(least))
        return Estimate(alpha, heritability, sampling, probing, noise, self._df(least))
