"""Small files under the names that the examples read."""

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
from data_generators import Ratings, Text
from workflows.text_regression import write_reviews


def write_all(folder):
    rng = np.random.default_rng(0)
    _documents(folder)
    _tables(folder, rng)
    _ratings(folder)
    _matrices(folder, rng)


def _write(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)


def _documents(folder):
    X, y = Text(rows=400, columns=60, per_row=10).in_memory()
    for rows, names in [
        (slice(300), ["reviews.svm", "reviews.svm.gz"]),
        (slice(150), ["train-1.svm.gz"]),
        (slice(150, 300), ["train-2.svm.gz"]),
        (slice(300, None), ["new.svm", "test.svm"]),
    ]:
        dump_svmlight_file(X[rows], y[rows], text := io.BytesIO(), zero_based=False)
        for name in names:
            _write(folder / name, text.getvalue())
    br.convert(folder / "reviews.svm", folder / "reviews.zarr")
    (folder / "reviews").mkdir()
    write_reviews(folder / "reviews/1.tsv", count=100, n_words=30)


def _tables(folder, rng, n=120):
    houses = pd.DataFrame(
        {
            "listing": np.arange(n) + 1000,
            "area": rng.normal(9, 2, n).round(2),
            "rooms": rng.integers(1, 6, n),
            "city": rng.choice(["Lyon", "Oslo", "Porto"], n),
            "zip": rng.choice([1001, 2002, 3003], n),
            "notes": rng.choice(["garden", "quiet"], n),
        }
    )
    houses["price"] = houses["area"] + 2 * (houses["city"] == "Oslo") + rng.normal(0, 2, n)
    for name in ("houses.csv", "houses.csv.gz", "houses/1.csv", "houses/2.csv"):
        _write(folder / name, houses.to_csv(index=False).encode())
    houses[:10].drop(columns="price").to_csv(folder / "new.csv", index=False)
    houses.rename(columns={"listing": "order"}).to_csv(folder / "sales.csv", index=False)
    days = pd.date_range("2024-01-01", periods=n).strftime("%d/%m/%Y")
    visits = {"day": days, "comment": houses["notes"] + " street", "spent": houses["price"]}
    visits["returned"] = np.where(houses["price"] > 10, "yes", "no")
    pd.DataFrame(visits).to_csv(folder / "visits.csv", index=False)


def _ratings(folder):
    ratings = pd.concat(Ratings(rows=40, columns=30, count=600, rank=2).tables())
    users = np.array(["ann", "bo", *(f"user{i}" for i in range(38))])
    films = np.array(["0104257", "0111161", *(f"{i:07}" for i in range(28))])
    table = pd.DataFrame({"user": users[ratings["row"]], "film": films[ratings["column"]]}).assign(
        stars=ratings["rating"].to_numpy()
    )
    for name in ("ratings.csv", "ratings.csv.gz"):
        table.to_csv(folder / name, index=False)
    lines = table.to_csv(index=False, header=False).replace(",", "::")
    _write(folder / "ratings.dat", lines.encode())
    clicks = table[["user"]].assign(item=("item " + table["film"]).replace("item 0104257", "tea"))
    clicks[100:].to_csv(folder / "clicks.csv", index=False)
    clicks[:100].to_csv(folder / "later.csv", index=False)
    (folder / "parts").mkdir()
    table[:300].to_parquet(folder / "parts/1.parquet", index=False)
    table[300:].to_parquet(folder / "parts/2.parquet", index=False)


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
