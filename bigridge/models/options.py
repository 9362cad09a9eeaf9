"""Checks of the options that models share."""

from numbers import Integral, Real
from typing import Any

import numpy as np

from bigridge.fitting.iteration import DEFAULT_MAX_ITER, Settings
from bigridge.operators.design import Options, Standardize

SOLVERS = ("auto", "cg", "direct", "rsvd")


def non_negative(values: Any, name: str) -> np.ndarray:
    """A number or a list of them, as float64."""
    try:
        array = np.asarray(values)
        is_numeric = array.dtype.kind in "biuf" and array.ndim <= 1 and array.size > 0
    except ValueError:
        is_numeric = False
    if not is_numeric:
        raise ValueError(f"{name} must be a number or a list of numbers, not {values!r}.")
    bad = array[~(np.isfinite(array) & (array >= 0))]
    if bad.size:
        raise ValueError(f"{name} must be finite and not negative, but has the value {bad[0]}.")
    return array.astype(np.float64)


def grid(alphas: Any) -> np.ndarray | None:
    """The penalties to try, or None if they are left to the model."""
    return None if alphas is None else non_negative(alphas, "alphas").ravel()


def single_number(value: Any, name: str) -> float:
    number = non_negative(value, name)
    if number.ndim:
        raise ValueError(f"{name} must be a single number, not {value!r}.")
    return float(number)


def penalty_factors(values: Any, n_columns: int) -> np.ndarray | None:
    if values is None:
        return None
    factors = np.atleast_1d(non_negative(values, "penalty_factor"))
    if factors.size != n_columns:
        raise ValueError(
            f"penalty_factor has {factors.size:,} values, but X has {n_columns:,} columns."
        )
    return factors


def number_or_auto(value: Any, name: str, largest: float) -> float | None:
    if isinstance(value, str) and value == "auto":
        return None
    if not (isinstance(value, Real) and 0 <= float(value) <= largest):
        raise ValueError(f'{name} must be "auto" or a number from 0 to {largest:g}, not {value!r}.')
    return float(value)


def prior_means(values: Any, shape: tuple[int, int]) -> np.ndarray | None:
    """Of shape (scores, columns)."""
    if values is None:
        return None
    try:
        means = np.array(np.broadcast_to(np.asarray(values, float), shape))
    except (ValueError, TypeError):
        raise ValueError(
            f"prior_mean must be a number, one for each of the {shape[1]:,} columns, or an array "
            "shaped like coef_."
        ) from None
    if not np.isfinite(means).all():
        raise ValueError("prior_mean must be finite.")
    return means


def flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def standardization(value: Any, *, is_table: bool) -> Standardize:
    if isinstance(value, str) and value in ("auto", "numbers"):
        return "numbers" if is_table or value == "numbers" else False
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f'standardize must be True or False, "numbers" or "auto", not {value!r}.')
    return bool(value)


def for_genotypes(
    given: Options, parameters: dict[str, Any], n_variants: int, n_columns: int
) -> Options:
    """Unless the user says otherwise, variants are standardised and covariates have no penalty."""
    standardize = str(parameters.get("standardize")) == "auto" or given.standardize
    factors = given.penalty_factor
    if factors is None and n_variants < n_columns and "penalty_factor" in parameters:
        factors = 1.0 * (np.arange(n_columns) < n_variants)
    return given._replace(
        standardize=standardize, penalty_factor=factors, are_genotypes=True, must_project=True
    )


def whole_number(value: Any, name: str, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number from {least} up, not {value!r}.")
    return int(value)


def seed(random_state: Any) -> int | None:
    """A whole number or None as it is, or a seed drawn from a NumPy generator."""
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(4), "little")
    return None if random_state is None else whole_number(random_state, "random_state", 0) % 2**32


def fraction(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise ValueError(f"{name} must be a single number from 0 to 1, not {value!r}.")
    return float(value)


def for_each_target(alpha: np.ndarray, n_targets: int) -> np.ndarray:
    if alpha.size not in (1, n_targets):
        raise ValueError(f"alpha has {alpha.size} values, but y has {n_targets} targets.")
    return np.broadcast_to(alpha, n_targets)


def solver_settings(
    parameters: dict[str, Any], default_max_iter: int = DEFAULT_MAX_ITER
) -> Settings:
    """From a model's `tol`, `max_iter` and `random_state`, and its `solver` if it has one."""
    solver = parameters.get("solver", "auto")
    tol = parameters["tol"]
    max_iter = parameters["max_iter"]
    if not isinstance(solver, str) or solver not in SOLVERS:
        raise ValueError(f"solver must be one of {', '.join(SOLVERS)}, not {solver!r}.")
    if not isinstance(tol, Real) or not 0 <= float(tol) < 1:
        raise ValueError(f"tol must be at least 0 and less than 1, not {tol!r}.")
    limit = default_max_iter if max_iter is None else whole_number(max_iter, "max_iter", 1)
    return Settings(solver, float(tol), limit, seed(parameters["random_state"]))
