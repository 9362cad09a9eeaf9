"""Small inputs in each format. Each function writes files, and returns `convert`'s keywords."""

import gzip
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse as sp
from sklearn.datasets import dump_svmlight_file

X = sp.random_array((40, 30), density=0.2, rng=0, format="coo")
Y = np.arange(40.0)


def svmlight_files():
    dump_svmlight_file(X.toarray()[:25], Y[:25], "1.svm", zero_based=False)
    with gzip.open("2.svm.gz", "wb") as file:
        dump_svmlight_file(X.toarray()[25:], Y[25:], file, zero_based=False)
    return {"source": ["1.svm", "2.svm.gz"]}


def table():
    frame = pd.DataFrame(X.toarray()[:, :3]).add_prefix("x")
    frame.assign(y=Y, name=[f"é{i}" for i in Y], kind=list("abcd") * 10).to_csv(
        "t.csv", index=False
    )
    return {"source": "t.csv", "target": "y", "id": "name"}


def triplets():
    frame = pd.DataFrame({"user": [f"u{i}" for i in X.row], "film": X.col, "stars": X.data})
    pd.concat([frame, frame[:5]]).to_csv("r.csv", index=False)
    return {"source": "r.csv"}


def matrix_market():
    scipy.io.mmwrite("m.mtx", X)
    np.save("y.npy", Y)
    return {"source": "m.mtx", "target_file": Path("y.npy")}


def npz_files():
    sp.save_npz("1.npz", X.tocsc())
    sp.save_npz("2.npz", X.tocsr())
    return {"source": "*.npz", "dtype": "float32"}


def h5ad(layout=sp.csr_matrix):
    obs = pd.DataFrame({"y": Y}, index=pd.Index([f"cell{i}" for i in Y], dtype=object))
    var = pd.DataFrame(index=pd.Index([f"gene{j}" for j in range(30)], dtype=object))
    anndata.AnnData(layout(X), obs=obs, var=var).write_h5ad("a.h5ad")
    return {"source": "a.h5ad", "target": "y"}
