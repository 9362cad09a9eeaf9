"""Small AnnData stores and 10x folders."""

import gzip
import shutil
import warnings
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse as sp
import zarr

LAYOUTS = {"csr": sp.csr_matrix, "csc": sp.csc_matrix, "dense": lambda X: sp.coo_array(X).toarray()}
COUNTS = np.array([[1.0, 0, 2], [0, 3, 0], [4, 5, 0], [0, 6, 7.25]])  # not raw, so not normalised
OBS = {
    "age": [1.5, 2, 3, 4],
    "dose": pd.Categorical([10, 20, 20, 10]),
    "cells": pd.array([1, 2, 0, 4]),
    "donor": pd.Categorical(["zoë", "al", "al", "zoë"]),
    "gap": pd.array([1, None, 3, 4]),
    "unknown": pd.Categorical(["a", "b", None, "a"]),
    "nan": [1, 2, 3, np.nan],
    "signed": [1, -2, 3, 4],
}


def write(name, X, layout="csr", version=2, obs=None, genes=None, chunk=None, **layers):
    """`chunk` is the length of the chunks of X, along each of its axes."""
    obs = pd.DataFrame(obs, [f"é{i}" for i in range(X.shape[0])])
    var = pd.DataFrame(index=list(genes or (f"g{j}" for j in range(X.shape[1]))))
    form = {"zarr_write_format": version}
    if chunk and hasattr(anndata.settings, "auto_shard_zarr_v3"):
        form["auto_shard_zarr_v3"] = False  # so that each chunk is a file
    with warnings.catch_warnings(action="ignore"), anndata.settings.override(**form):
        data = anndata.AnnData(LAYOUTS[layout](X), obs, var, layers=dict(layers))
        if name.endswith(".h5ad"):
            data.write_h5ad(name, compression=chunk and "gzip")
            return name
        root = zarr.open_group(name, mode="w", zarr_format=version)
        root.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
        chunks = {"chunks": (chunk,) * (1 + (layout == "dense"))} if chunk else {}
        anndata.io.write_elem(root, "X", data.X, dataset_kwargs=chunks)
        for key in ("obs", "var", *["layers"] * bool(layers)):
            anndata.io.write_elem(root, key, layers if key == "layers" else getattr(data, key))
    return name


def write_10x(X, prefix="", features="features.tsv", compress=False):
    shutil.rmtree("run", ignore_errors=True)
    Path("run").mkdir()
    scipy.io.mmwrite("matrix.mtx", sp.coo_array(X.T), symmetry="general")
    for name, text in {
        "matrix.mtx": Path("matrix.mtx").read_text(),
        "barcodes.tsv": "".join(f'"AC-{i}"\r\n' for i in range(X.shape[0])),
        features: "".join(f"ID{j}\tsame symbol\n" for j in range(X.shape[1])) + "\n",
    }.items():
        content = gzip.compress(text.encode()) if compress else text.encode("utf-8-sig")
        Path(f"run/{prefix}{name}{'.gz' * compress}").write_bytes(content)
    return "run"
