"""A recommender that is fitted again with a day's events added: from yesterday's, and cold."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import bigridge as br
from workflows.benchmarks import workloads
from workflows.benchmarks.measuring import Figure, timed

TOP = 20
_DAYS, _DAYS_TO_COME = 100, 20
_FIRST_DAY = pd.Timestamp("2024-01-01")


def started_and_cold(
    folder: Path, n_users: int = 20_000, n_items: int = 10_000, per_user: int = 40
) -> Iterator[Figure | str]:
    """Both are scored on the days that follow."""
    log, midnight = _events(n_users, n_items, per_user), _FIRST_DAY + pd.Timedelta(days=_DAYS)
    today, future = log[log.time < midnight], log[log.time >= midnight]
    yesterday = today[today.time < midnight - pd.Timedelta(days=1)]
    users, items = (today[name].nunique() - yesterday[name].nunique() for name in ("user", "item"))
    yield (
        f"  The day adds {len(today) - len(yesterday):,} events to {len(yesterday):,}, with "
        f"{users:,} new users and {items:,} new items."
    )
    future = future[future.user.isin(today.user) & future.item.isin(today.item)]
    for kind in (br.EASE, br.ImplicitALS):
        kind().fit(yesterday).save(start := folder / kind.__name__)
        cold_seconds, cold = timed(partial(kind().fit, today))
        seconds, started = timed(partial(kind().fit, today, start=start))
        ours, theirs = (model.convergence_.passes for model in (started, cold))
        measured = f"{ours} passes, {seconds:.1f} s; cold {theirs}, {cold_seconds:.1f} s"
        yield Figure(kind.__name__, measured, f"≤ {theirs // 5} passes", 5 * ours <= theirs)
        found, wanted = (model.evaluate(future, TOP) for model in (started, cold))
        least = 0.99 * wanted["recall"]
        measured = "{:.4f}; cold {recall:.4f}, popularity {popular_recall:.4f}".format(
            found["recall"], **wanted
        )
        yield Figure(f"  recall at {TOP}", measured, f"≥ {least:.4f}", found["recall"] >= least)


def _events(n_users: int, n_items: int, per_user: int) -> pd.DataFrame:
    """Half of the users, and a fifth of the items, arrive after the first day."""
    rng, n_days = np.random.default_rng(0), _DAYS + _DAYS_TO_COME
    users, items = workloads.clicks(n_users, n_items, per_user).nonzero()
    joined = rng.uniform(0, n_days, n_users) * (rng.random(n_users) < 0.5)
    released = rng.uniform(0, n_days, n_items) * (rng.random(n_items) < 0.2)
    days = rng.uniform(np.maximum(joined[users], released[items]), n_days)
    times = _FIRST_DAY + pd.to_timedelta(days, "D").floor("s")
    return pd.DataFrame({"user": users, "item": items, "time": times})
