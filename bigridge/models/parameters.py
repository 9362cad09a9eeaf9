"""The parameters that supervised models share. Dataclass fields stand for their constructors."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, TypeVar, dataclass_transform

from numpy.typing import ArrayLike

from bigridge.operators.design import Standardize
from bigridge.store.location import PathLike

Class = TypeVar("Class", bound=type)


@dataclass_transform(eq_default=False, field_specifiers=(field,))
def estimator(cls: Class) -> Class:
    """scikit-learn prints and hashes its estimators itself."""
    return dataclass(cls, eq=False, repr=False)  # type: ignore[return-value]


@estimator
class Supervised:
    _: KW_ONLY
    features: Any = None
    fit_intercept: bool = True
    tol: float = 1e-6
    max_iter: int | None = None
    memory_limit: int | str | None = None
    checkpoint: PathLike | None = None
    verbose: bool = False
    random_state: int | None = 0


@estimator
class Penalised(Supervised):
    _: KW_ONLY
    standardize: Standardize | Literal["auto"] = "auto"
    penalty_factor: ArrayLike | None = None


@estimator
class WithPrior(Penalised):
    _: KW_ONLY
    prior_mean: ArrayLike | None = None
