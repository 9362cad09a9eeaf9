"""scikit-learn's ridge at its best: the settings that won, and the ones that they beat."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.linear_model import Ridge
from threadpoolctl import ThreadpoolController

TOL = 1e-6
_BLAS = ThreadpoolController()  # finding the libraries takes longer than a small fit


class Setting(NamedTuple):
    layout: str
    solver: str = "sparse_cg"
    dtype: str = "float64"
    blas_threads: int = 1

    @classmethod
    def best_for(cls, X: sp.csr_array) -> "Setting":
        """In this layout both of its products gather and scatter on the short dimension."""
        return cls("csc" if X.shape[1] > X.shape[0] else "csr")

    def rivals(self) -> list["Setting"]:
        """Each differs in one way."""
        return [
            self._replace(layout="csr" if self.layout == "csc" else "csc"),
            self._replace(solver="lsqr"),
            self._replace(dtype="float32"),
            self._replace(blas_threads=2),
        ]

    def prepare(self, X: sp.csr_array) -> sp.csr_array | sp.csc_array:
        """This is never timed."""
        return X.asformat(self.layout).astype(self.dtype, copy=False)

    def fit(
        self, X: sp.csr_array | sp.csc_array, y: np.ndarray, alpha: float, tol: float = TOL
    ) -> Ridge:
        with _BLAS.limit(limits=self.blas_threads):
            return Ridge(alpha, solver=self.solver, tol=tol).fit(X, y)

    def __str__(self) -> str:
        return f"{self.solver}, {self.layout}, {self.dtype}, BLAS threads {self.blas_threads}"
