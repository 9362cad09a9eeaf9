"""The datasets of this version's archive, written in the current folder."""

from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.datasets import dump_svmlight_file

import bigridge as br
from tests.filesets import cohort, write_fileset
from tests.release.fixtures import as_json, view

FIELDS = ("y", "sample_weight", "groups", "row_ids", "column_ids", "offset", "exposure", "time")
DATASET_VIEWS = ("shape", "nnz", "dtype", "dense", *FIELDS)


def regression(rng, rows, columns, targets=()):
    X = rng.integers(1, 9, (rows, columns)) / 4 * (rng.random((rows, columns)) < 0.25)
    X[:, 0] = 100 + rng.integers(-8, 9, rows) / 8  # a full column is centred as it is read
    y = X @ rng.normal(size=(columns, *targets)) + rng.normal(size=(rows, *targets))
    return X, np.round(y - y.mean(axis=0), 2)


def _matrices_and_small_files(rng):
    known = {}
    X, y = regression(rng, 40, 60)
    fields = {
        "sample_weight": rng.integers(1, 5, 40) / 2,
        "groups": np.array([f"site {i % 6}" for i in range(40)]),
        "row_ids": np.arange(40) * 10**10,
        "column_ids": np.array([f"größe {j}" for j in range(60)]),
    }
    br.to_zarr("datasets/wide", sp.csr_array(X), y, **fields)
    known["wide"] = {"dense": X, "y": y, **fields}

    X, y = regression(rng, 70, 12, targets=[2])
    br.to_zarr("datasets/tall", sp.csr_array(X, dtype=np.float32), y)
    known["tall"] = {"dense": X, "y": y, "dtype": "float32"}

    X, y = regression(rng, 50, 15)
    dump_svmlight_file(X, y, "rows.svm", zero_based=False)
    br.convert("rows.svm", "datasets/svmlight")
    known["svmlight"] = {"dense": X, "y": y, "column_ids": np.arange(1, 16)}

    table = pd.DataFrame({"order": [f"{i:03}" for i in range(30)], "age": rng.integers(20, 60, 30)})
    table["city"], table["zone"] = rng.choice(["Oslo", "Köln", "Lima"], 30), rng.choice([7, 9], 30)
    table["price"], table["age"] = table.age / 4 + table.zone, table.age.mask(table.index == 3)
    table.to_csv("table.csv", index=False, sep=";", decimal=",")
    # Other levels, another order and an empty cell, which only the stored encoding can explain.
    Path("new.csv").write_text("city;age;zone;order;price\nLima;;9;a;1,5\nOslo;31,5;7;b;2\n")
    roles = {"target": "price", "id": "order", "categorical": "zone", "missing": "mean"}
    br.convert("table.csv", "datasets/table", decimal=",", **roles)
    known["table"] = {"y": table.price.to_numpy(), "row_ids": list(table.order)}

    full = np.round(3 + rng.normal(size=(30, 2)) @ rng.normal(size=(2, 20)), 1).clip(0)
    rated = rng.random(full.shape) < 0.6
    lines = [f"u{i:02},{j + 100},{full[i, j]}\n" for i, j in np.argwhere(rated)]
    Path("ratings.csv").write_text("user,film,stars\n" + "".join(lines))
    br.convert("ratings.csv", "datasets/triplets")
    known["triplets"] = {
        "dense": full * rated,
        "nnz": len(lines),
        "column_ids": np.arange(100, 120),
    }

    X, y = regression(rng, 50, 15)
    known["labels"] = {"dense": X, "y": np.array(["low", "high"])[(y > 0) * 1]}
    known["counts"] = {"dense": X, "y": np.abs(y).round()}
    for name in ("labels", "counts"):
        br.to_zarr(f"datasets/{name}", sp.csr_array(X), known[name]["y"])

    return known


def policies(rng, count):
    """A table with every kind of column."""
    words = ["new", "roof", "old", "garage", "near", "the", "river", "हिन्दी"]
    table = pd.DataFrame(
        {
            "age": rng.integers(18, 80, count).astype(float),
            "share": [f"{x}%" for x in rng.integers(1, 99, count)],
            "city": rng.choice(["Oslo", "oslo", "Köln", "Lima"], count),
            "plan": rng.choice(["basic", "full"], count),
            "signed": pd.Timestamp("2024-01-13") + pd.to_timedelta(rng.permutation(count), "D"),
            "note": [" ".join(rng.choice(words, 4)) for _ in range(count)],
            "years": rng.integers(1, 9, count) / 4,
        }
    )
    table["cost"] = rng.poisson(table.years * table.age / 40) * 12.5
    table.loc[1, "age"] = np.nan
    return table


def _encoded_files(rng):
    """Those in `inputs` are new data, which only what a model has stored can explain."""
    Path("inputs").mkdir()
    table = policies(rng, 60)
    for name, rows in [("policies.csv", table), ("inputs/policies.csv", policies(rng, 6))]:
        rows.to_csv(name, index=False, date_format="%d/%m/%Y")
    roles = {"text": "note", "splines": "age", "cross": "city:plan", "exposure": "years"}
    br.convert("policies.csv", "datasets/policies", target="cost", **roles)
    known = {"policies": {"y": table.cost.to_numpy(), "exposure": table.years.to_numpy()}}

    counts = rng.poisson(2, (36, 10))
    np.save("inputs/cells.npy", counts[30:])
    br.to_zarr("datasets/cells", counts[:30], rng.normal(size=30).round(2), normalize="counts")

    G, y = cohort(44, 30)
    br.convert(write_fileset("people", G[:40], y[:40].round(2)), "datasets/genotypes")
    # The new people's file counts the other allele, and lists the variants backwards.
    write_fileset("inputs/people", 2 - G[40:, ::-1], ids=range(29, -1, -1), alleles=["G A"] * 30)

    log = pd.DataFrame({"user": rng.integers(30, size=400), "item": rng.zipf(1.3, 400) % 20})
    log["time"] = pd.Timestamp("2024-01-13") + pd.to_timedelta(np.arange(400), "h")
    log.to_csv("clicks.csv", index=False)
    br.convert("clicks.csv", "datasets/clicks")
    return known | {
        "cells": {},
        "genotypes": {},
        "clicks": {"nnz": len(log.groupby(["user", "item"]))},
    }


def write_datasets(rng):
    """Where it can be, what a dataset must give is taken from its input and not read back."""
    known = _matrices_and_small_files(rng) | _encoded_files(rng)
    return {
        name: {key: view(br.open_zarr(f"datasets/{name}"), key) for key in DATASET_VIEWS}
        | as_json(given)
        for name, given in known.items()
    }
