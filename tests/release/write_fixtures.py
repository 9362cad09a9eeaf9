"""Write this version's archive of stores, with what each must give when it is opened.

python -m tests.release.write_fixtures [--replace]
"""

import argparse
import json
import os
import re
import shutil
import sys
import tarfile
import tempfile
import warnings
from contextlib import chdir
from pathlib import Path
from unittest import mock

import dask
import numpy as np
from sklearn.model_selection import KFold

import bigridge as br
from tests.cli.invoking import facts
from tests.release.fixtures import ARCHIVES, as_json, view
from tests.release.write_datasets import DATASET_VIEWS, write_datasets

GRID = [0.3, 3.0, 30.0]

MODELS = {
    "ridge": ("wide", br.Ridge(2.0, standardize=True, penalty_factor=np.arange(60) % 3 + 1.0)),
    "ridge of two targets": ("tall", br.Ridge([1.0, 5.0])),
    "ridge of a table": ("table", br.Ridge()),
    "ridge by leave-one-out": ("tall", br.RidgeCV(alpha_per_target=True)),
    "ridge by a splitter": ("svmlight", br.RidgeCV(GRID, cv=KFold(3))),
    "dropout": ("svmlight", br.DropoutRidge(0.2)),
    "lasso": ("wide", br.Lasso(0.02)),
    "elastic net": ("tall", br.ElasticNet(0.02, l1_ratio=0.3)),
    "tuned elastic net": ("svmlight", br.ElasticNetCV([0.003, 0.03, 0.3], cv=3)),
    "kernel": ("tall", br.KernelRidge(gamma=0.05)),
    "kernel on centres": ("wide", br.KernelRidge(kernel="polynomial", degree=2, n_centers=10)),
    "low rank": ("wide", br.LowRank(3, alpha=0.1)),
    "completion": ("triplets", br.MatrixCompletion(3)),
    "tuned lasso": ("svmlight", br.LassoCV([0.003, 0.03, 0.3], cv=3, positive=True)),
    "logistic": ("labels", br.LogisticRidge()),
    "tuned logistic": ("labels", br.LogisticRidgeCV(GRID, cv=2)),
    "poisson": ("counts", br.PoissonRidge()),
    "tuned poisson": ("counts", br.PoissonRidgeCV(GRID, cv=2)),
    "implicit": ("triplets", br.ImplicitALS(3)),
    "ease": ("triplets", br.EASE(n_neighbors=5)),
    "tuned kernel": ("svmlight", br.KernelRidgeCV(GRID, cv=2)),
    "ridge classifier": ("labels", br.RidgeClassifier(class_weight={"low": 2})),
    "tuned ridge classifier": ("labels", br.RidgeClassifierCV(GRID, cv=2)),
    "tweedie": ("policies", br.TweedieRidge(30.0, power=1.2)),
    "tuned tweedie": ("counts", br.TweedieRidgeCV(GRID, cv=2, l1_ratio=0.5)),
    "ridge of cells": ("cells", br.Ridge()),
    "ridge by reml": ("genotypes", br.RidgeCV()),
    "fading ease": ("clicks", br.EASE(half_life=5)),
}
INPUTS = {"tweedie": "policies.csv", "ridge of cells": "cells.npy", "ridge by reml": "people.bed"}
COMMANDS = {
    "command fit": ("svmlight", ["fit"]),
    "command complete": ("triplets", ["complete", "--rank", "2", "--alpha", "1"]),
}


def views_of(model, data):
    names = [name for name in dir(model) if re.fullmatch(r"[a-z]\w*_", name)]
    names = ["class", "parameters", *(name for name in names if hasattr(model, name))]
    if isinstance(model, br.MatrixCompletion):
        names += ["completed", "recommended"]
    elif hasattr(model, "recommend"):
        names += ["recommended"]
    elif hasattr(model, "predict"):
        names += ["predictions", "score"]
    names += ["transformed"] * hasattr(model, "transform")
    names += ["coefficients"] * hasattr(model, "coefficients")
    views = {name: view(model, name, data) for name in names}
    if isinstance(views["parameters"].get("cv"), KFold):  # it is stored only as a description
        del views["parameters"]["cv"]
    return views


def write_models():
    """What a model must give is taken before it is saved."""
    models = {}
    for name, (dataset, model) in MODELS.items():
        data = br.open_zarr(f"datasets/{dataset}")
        models[name] = {"data": dataset, "views": views_of(model.fit(data), data)}
        model.save(f"models/{name}")
    for name, (dataset, command) in COMMANDS.items():
        facts(f"{' '.join(command)} datasets/{dataset} --out 'models/{name}'")
        views = views_of(br.load_model(f"models/{name}"), br.open_zarr(f"datasets/{dataset}"))
        models[name] = {"data": dataset, "views": views}
    savable = {name for name in br.__all__ if hasattr(getattr(br, name), "save")}
    if missing := savable - {model["views"]["class"] for model in models.values()}:
        sys.exit(f"Add these to MODELS: {', '.join(sorted(missing))}.")
    return models


def write_new_table():
    data = br.convert("new.csv", "new", like="datasets/table")
    predictions = MODELS["ridge of a table"][1].predict(data)
    return {"views": {key: view(data, key) for key in DATASET_VIEWS}, "predictions": predictions}


def predict_inputs():
    expected = {}
    for name, file in INPUTS.items():
        data = br.convert(f"inputs/{file}", f"new {name}", like=f"models/{name}")
        expected[name] = {"file": file, "predictions": MODELS[name][1].predict(data)}
    return expected


def write_svd():
    br.randomized_svd("datasets/wide", 3, out="svd")
    return dict(zip(("U", "s", "Vt"), br.randomized_svd("datasets/wide", 3), strict=True))


def anonymous(member):
    return member.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replace", action="store_true", help="only before the version's release")
    if "dev" in br.__version__:
        sys.exit(f"{br.__version__} is no release. Set the release's version first.")
    archive = ARCHIVES / f"{br.__version__}.tar.xz"
    if not parser.parse_args().replace and archive.exists():
        sys.exit(f"{archive.name} exists. If that version is not yet released, pass --replace.")

    warnings.filterwarnings("ignore", "The best alpha")
    with (
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),
        dask.config.set(num_workers=2),
        mock.patch("bigridge.models.facts.source_of", os.path.basename),  # not this machine's path
    ):
        index = {
            "datasets": write_datasets(np.random.default_rng(0)),
            "models": write_models(),
            "new table": write_new_table(),
            "inputs": predict_inputs(),
            "svd": write_svd(),
        }
        Path("index.json").write_text(json.dumps(as_json(index)))
        with tarfile.open("archive", "w:xz") as tar:
            for name in ("index.json", "new.csv", "inputs", "datasets", "models", "svd"):
                tar.add(name, filter=anonymous)
        ARCHIVES.mkdir(exist_ok=True)
        shutil.copy("archive", archive)
    print(f"Wrote {archive}, {archive.stat().st_size:,} bytes.")


if __name__ == "__main__":
    main()
