"""Ridge regression, classifiers and recommenders for sparse data too large for memory.

The names in `__all__` are the public interface. Every submodule is private.
"""

from functools import cache as _cache
from importlib import import_module as _import_module
from pathlib import Path as _Path
from typing import TYPE_CHECKING as _TYPE_CHECKING

from bigridge.core.version import __version__ as __version__

__all__ = [
    "EASE",
    "Convergence",
    "DataError",
    "Dataset",
    "DropoutRidge",
    "ElasticNet",
    "ElasticNetCV",
    "Features",
    "ImplicitALS",
    "KernelRidge",
    "KernelRidgeCV",
    "Lasso",
    "LassoCV",
    "LogisticRidge",
    "LogisticRidgeCV",
    "LowRank",
    "MatrixCompletion",
    "PoissonRidge",
    "PoissonRidgeCV",
    "RegularizationPath",
    "Ridge",
    "RidgeCV",
    "RidgeClassifier",
    "RidgeClassifierCV",
    "TweedieRidge",
    "TweedieRidgeCV",
    "convert",
    "dashboard_link",
    "enet_path",
    "load_model",
    "open_plink",
    "open_zarr",
    "randomized_svd",
    "ridge_path",
    "to_zarr",
]

if _TYPE_CHECKING:
    from bigridge._api import *


def __getattr__(name: str) -> object:
    # Deferred, so that a command, a program and Dask's workers import only what they use.
    if name in __all__:
        return getattr(_import_module(_homes()[name]), name)
    raise AttributeError(f"module 'bigridge' has no attribute {name!r}")


@_cache
def _homes() -> dict[str, str]:
    """Each name's module. `_api.py` is read and not run, as it would import them all."""
    lines = _Path(__file__).with_name("_api.py").read_text(encoding="utf-8").splitlines()
    imports = (line.split() for line in lines if line.startswith("from "))
    return {words[-1]: words[1] for words in imports}


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
