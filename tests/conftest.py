import gc
import os
from importlib import import_module, metadata
from unittest import mock

import dask
import pytest
from distributed import Client, LocalCluster
from hypothesis import HealthCheck, Phase, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.explicit, Phase.generate],  # Shrinking a failure can take many minutes.
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# In 1.6 the estimator checks refuse to load beside array-api-compat, which anndata brings.
if metadata.version("scikit-learn").startswith("1.6."):
    import_module("sklearn")  # first, so that SciPy does not see the variable
    with mock.patch.dict(os.environ, SCIPY_ARRAY_API="1"):
        import_module("sklearn.utils.estimator_checks")


def pytest_collection_finish():
    gc.freeze()  # else every full collection walks all of the imported libraries


@pytest.fixture(scope="session")
def two_processes():
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            memory_limit="2GB",
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def cluster(two_processes):
    """The test's work runs on two worker processes."""
    with two_processes.as_current(), dask.config.set(scheduler=two_processes):
        yield two_processes


@pytest.fixture(scope="module")
def own_client():
    """A cluster that tests may harm."""
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set({"distributed.deploy.lost-worker-timeout": "10m"}),
        LocalCluster(n_workers=2, memory_limit="1GB", **settings) as cluster,
        Client(cluster) as client,
    ):
        yield client
