"""The workloads on which the speed targets are stated, built in memory from a seed.

Uniformly random sparse matrices are well conditioned and evenly loaded, so every solver looks
good on them. These have the skewed column counts and row lengths of real text and ratings.
"""

import numpy as np
import pandas as pd
import scipy.sparse as sp


def wide(seed: int = 0) -> tuple[sp.csr_array, np.ndarray]:
    """200,000 documents by 2,000,000 terms, about 19 million nonzeros."""
    return text(200_000, 2_000_000, 100, seed)


def tall(seed: int = 0) -> tuple[sp.csr_array, np.ndarray]:
    """1,000,000 rows by 2,000 columns, about 19 million nonzeros."""
    return text(1_000_000, 2_000, 20, seed)


def text(n: int, p: int, per_row: int, seed: int = 0) -> tuple[sp.csr_array, np.ndarray]:
    """Unit-length TF-IDF rows over a Zipf vocabulary with topics, and a noisy linear target."""
    topics = 50
    rng = np.random.default_rng(seed)
    lengths = np.maximum(3, rng.lognormal(np.log(per_row) - 0.18, 0.6, n)).astype(np.int64)
    rows = np.repeat(np.arange(n, dtype=np.int32), lengths)
    ranks = _zipf(rng, rows.size, p, power=1.05, shift=10)
    offsets = (rng.integers(0, topics, n)[rows] + 1) * (p // (topics + 1))
    terms = np.where(rng.random(rows.size) < 0.4, (ranks + offsets) % p, ranks)
    columns = rng.permutation(p).astype(np.int32)[terms]
    X = sp.csr_array((np.ones(rows.size), (rows, columns)), shape=(n, p))
    X.data *= (np.log((1 + n) / (1 + np.bincount(X.indices, minlength=p))) + 1)[X.indices]
    X.data /= np.repeat(np.sqrt(np.add.reduceat(X.data**2, X.indptr[:-1])), np.diff(X.indptr))
    signal = X @ rng.standard_normal(p)
    return X, 3 + signal + 0.7 * signal.std() * rng.standard_normal(n)


def counts(n: int = 40_000, seed: int = 0) -> tuple[sp.csr_array, np.ndarray]:
    """Raw word counts, n by 5n, with the commonest words kept and rows of very unequal length."""
    p = 5 * n
    rng = np.random.default_rng(seed)
    lengths = np.maximum(3, rng.lognormal(np.log(30) - 0.5, 1, n)).astype(np.int64)
    rows = np.repeat(np.arange(n, dtype=np.int32), lengths)
    columns = rng.permutation(p).astype(np.int32)[_zipf(rng, rows.size, p, power=1.05, shift=1)]
    X = sp.csr_array((np.ones(rows.size), (rows, columns)), shape=(n, p))
    signal = X @ (rng.standard_normal(p) / np.sqrt(1 + 30 * X.mean(axis=0)))
    return X, signal + 0.5 * signal.std() * rng.standard_normal(n)


def movers(n: int = 20_000, seed: int = 0) -> tuple[sp.csr_array, np.ndarray]:
    """Two crossed ids: one-hot workers and firms. Only 5% of the rows are at another firm."""
    n_workers, n_firms = n // 5, n // 50
    rng = np.random.default_rng(seed)
    worker = np.repeat(np.arange(n_workers), 5)
    home = rng.integers(0, n_firms, n_workers)[worker]
    firm = np.where(rng.random(n) < 0.05, (home + rng.integers(-5, 6, n)) % n_firms, home)
    places = np.tile(np.arange(n), 2), np.r_[worker, n_workers + firm]
    X = sp.csr_array((np.ones(2 * n), places))
    return X, X @ rng.normal(size=X.shape[1]) + 0.3 * rng.normal(size=n)


def codes(n: int = 26_000, seed: int = 0) -> tuple[sp.csr_array, np.ndarray]:
    """Nine one-hot codes, of up to thousands of levels. Some follow from others, as in a firm."""
    rng, sizes = np.random.default_rng(seed), (7000, 4000, 130, 170, 450, 340, 2300, 70, 340)
    team = _zipf(rng, n, 5000, power=0.8, shift=20)
    columns = []
    for first, size in zip(np.cumsum((0, *sizes)), sizes, strict=False):
        own, teams = (_zipf(rng, count, size, power=1, shift=3) for count in (n, 5000))
        columns.append(first + np.where(rng.random(n) < (0.8 if first else 0), teams[team], own))
    places = np.tile(np.arange(n, dtype=np.int32), len(sizes)), np.concatenate(columns, dtype="i4")
    X = sp.csr_array((np.ones(n * len(sizes)), places), (n, sum(sizes)))
    return X, X @ rng.normal(size=X.shape[1]) + rng.logistic(size=n)


def flights(n: int = 100_000, seed: int = 0) -> pd.DataFrame:
    """A table shaped like nycflights13: unscaled numbers, ids with thousands of levels, gaps."""
    rng = np.random.default_rng(seed)
    hour, minute, day = rng.integers(5, 23, n), rng.integers(0, 60, n), rng.integers(0, 365, n)
    time = pd.Timestamp("2013-01-01") + pd.to_timedelta(24 * day + hour, "h")
    plane, dest = _zipf(rng, n, 4000, power=1, shift=500), _zipf(rng, n, 100, power=2, shift=20)
    carrier, origin = plane % 16, rng.integers(0, 3, n)
    distance = rng.integers(100, 2600, 100)[dest] + 10 * origin
    winds, weather = rng.normal(0, 8, n), rng.normal(0, 6, 365 * 24)[24 * day + hour]
    dep_delay = np.round(rng.lognormal(2, 1.3, n) - 8 + weather)
    effects = rng.normal(0, 4, 16)[carrier] + rng.normal(0, 1, 4000)[plane] + weather
    table = pd.DataFrame(
        {
            "year": time.year,
            "month": time.month,
            "day": time.day,
            "sched_dep_time": 100 * hour + minute,
            "dep_delay": dep_delay,
            "sched_arr_time": (hour + 1 + distance // 480) % 24 * 100 + rng.integers(0, 60, n),
            "arr_delay": np.round(dep_delay + winds + effects + rng.normal(0, 11, n)),
            "carrier": [f"C{code}" for code in carrier],
            "flight": rng.integers(1, 6000, n),
            "tailnum": [f"N{code}" for code in plane],
            "origin": np.array(["EWR", "JFK", "LGA"])[origin],
            "dest": [f"D{code}" for code in dest],
            "air_time": np.round(20 + distance / 8 + winds),
            "distance": distance,
            "hour": hour,
            "minute": minute,
            "time_hour": time.strftime("%Y-%m-%dT%H:00:00Z"),
        }
    )
    table.loc[rng.random(n) < 0.028, ["dep_delay", "arr_delay", "air_time"]] = np.nan
    return table


def ratings(
    m: int = 70_000, n: int = 10_000, count: int = 10_000_000, seed: int = 0
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Shuffled (row, column, half-star value) triplets of rank 10, sized like MovieLens 10M."""
    rank = 10
    rng = np.random.default_rng(seed)
    rows = _draw(rng, int(count * 1.25), rng.lognormal(0, 1.0, m))
    columns = rng.permutation(n)[_zipf(rng, rows.size, n, power=1.0, shift=50)]
    cells = rng.permutation(np.unique(rows * n + columns))[:count]
    rows, columns = (cells // n).astype(np.int32), (cells % n).astype(np.int32)
    A = (rng.standard_normal((m, rank)) * 0.45 / np.sqrt(np.arange(1, rank + 1))).astype("f4")
    B = rng.standard_normal((n, rank)).astype("f4")
    values = 3.5 + rng.normal(0, 0.4, m)[rows] + rng.normal(0, 0.4, n)[columns]
    values += np.einsum("ij,ij->i", A[rows], B[columns]) + rng.normal(0, 0.75, rows.size)
    return rows, columns, (np.round(values * 2) / 2).clip(0.5, 5).astype("f4")


def clicks(n: int, p: int, per_row: int, seed: int = 0) -> sp.csr_array:
    """Rows of skewed lengths, each with half of its draws from the columns of its own taste."""
    tastes, rng = 20, np.random.default_rng(seed)
    rows = _draw(rng, n * per_row, rng.lognormal(0, 0.8, n))
    columns = _zipf(rng, rows.size, p // tastes * tastes, power=0.8, shift=20)
    own = columns // tastes * tastes + rng.integers(tastes, size=n)[rows]
    columns = np.where(rng.random(rows.size) < 0.5, own, columns)
    places = rows.astype(np.int32), columns.astype(np.int32)
    return sp.csr_array((np.ones(rows.size, np.float32), places), (n, p)).sign()


def _zipf(rng: np.random.Generator, size: int, n: int, power: float, shift: int) -> np.ndarray:
    return _draw(rng, size, 1.0 / (np.arange(n) + shift) ** power)


def _draw(rng: np.random.Generator, size: int, weights: np.ndarray) -> np.ndarray:
    edges = np.cumsum(weights / weights.sum())
    return np.searchsorted(edges, rng.random(size)).clip(max=weights.size - 1)
