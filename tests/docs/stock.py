"""Small files under the names that the examples read and do not generate."""

import gzip
import io
import warnings

import anndata
import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse as sp
from sklearn.datasets import dump_svmlight_file

import bigridge as br
from data_generators import Text


def write_all(folder):
    rng = np.random.default_rng(0)
    _documents(folder)
    _matrices(folder, rng)


def _write(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)


def _documents(folder):
    X, y = Text(rows=400, columns=60, per_row=10).in_memory()
    for rows, names in [
        (slice(300), ["reviews.svm"]),
        (slice(150), ["train-1.svm.gz"]),
        (slice(150, 300), ["train-2.svm.gz"]),
        (slice(300, None), ["test.svm"]),
    ]:
        dump_svmlight_file(X[rows], y[rows], text := io.BytesIO(), zero_based=False)
        for name in names:
            _write(folder / name, text.getvalue())
    br.convert(folder / "reviews.svm", folder / "reviews.zarr")


def _matrices(folder, rng, n=120, p=20):
    X = sp.csr_matrix(rng.poisson(0.5, (n, p)).astype(float))
    y = X @ rng.normal(size=p) + rng.normal(0, 2, n)
    cells, genes = [f"cell{i}" for i in range(n)], [f"gene{j}" for j in range(p)]

    sp.save_npz(folder / "X.npz", X)
    np.save(folder / "genes_by_people.npy", X.T.toarray())
    np.save(folder / "y.npy", y)
    np.savetxt(folder / "y.txt", y)

    tenx = folder / "filtered_feature_bc_matrix"
    for path, matrix in [(folder / "counts.mtx.gz", X), (tenx / "matrix.mtx.gz", X.T)]:
        scipy.io.mmwrite(text := io.BytesIO(), matrix)
        _write(path, text.getvalue())
    _write(tenx / "barcodes.tsv.gz", "\n".join(cells).encode())
    features = (f"{gene}\t{gene.upper()}\tGene Expression" for gene in genes)
    _write(tenx / "features.tsv.gz", "\n".join(features).encode())

    obs = pd.DataFrame({"age": y, "donor": np.arange(n) % 10}, index=pd.Index(cells, dtype=object))
    var = pd.DataFrame(index=pd.Index(genes, dtype=object))
    atlas = anndata.AnnData(X, obs, var, layers={"counts": X})
    atlas.write_h5ad(folder / "cells.h5ad")
    with warnings.catch_warnings(action="ignore"):  # AnnData's, about Zarr's versions
        atlas.write_zarr(folder / "atlas.zarr")
