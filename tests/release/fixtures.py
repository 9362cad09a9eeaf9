"""What writing a release's fixtures and checking them share.

An archive's `index.json` refers to `VIEWS` by name, and describes jobs as `run_job` reads them.
Add to both freely, but keep the meaning of what is there.
"""

from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp

import bigridge as br
from tests.cli.invoking import run
from tests.splitting import forced_split

ARCHIVES = Path(__file__).with_name("archives")

# What can be seen of a dataset or a model, beside its attributes. `data` suits the model.
VIEWS = {
    "class": lambda thing, data: type(thing).__name__,
    "dense": lambda dataset, data: dataset.to_scipy().toarray(),
    "parameters": lambda model, data: model.get_params(),
    "predictions": lambda model, data: model.predict(data),
    "score": lambda model, data: model.score(data),
    "coefficients": lambda model, data: model.coefficients().reset_index(),
    "transformed": lambda model, data: model.transform(data),
    "completed": lambda model, data: [model.predict(i, model.column_ids_) for i in model.row_ids_],
    "recommended": lambda model, data: model.recommend(k=2),
}


def view(thing, name, data=None):
    return as_json(VIEWS[name](thing, data) if name in VIEWS else getattr(thing, name))


def as_json(value):
    match value:
        case br.Convergence():
            return asdict(value)
        case pd.DataFrame():
            return value.to_dict("list")
        case sp.sparray():
            return value.toarray().tolist()
        case dict():
            return {key: as_json(item) for key, item in value.items()}
        case list() | tuple():
            return [as_json(item) for item in value]
        case np.ndarray() | np.generic():
            return value.tolist()
        case np.dtype():
            return value.name
    return value


def run_job(job, root, checkpoint):
    """The answer of a fit that `index.json` describes, as numbers that no sign or order upsets."""
    if job.get("given") == "split":
        with forced_split(10_000):
            return run_job(job | {"given": "store"}, root, checkpoint)
    store = root / "datasets" / job["data"]
    data = br.open_zarr(store)
    if "command" in job:
        out = checkpoint.with_suffix(".model")
        run([*job["command"], str(store), "--out", str(out), "--checkpoint", str(checkpoint)])
        return br.load_model(out).predict(data)

    given = {
        "store": lambda: [data],
        "subset": lambda: [data[5:]],
        "memory": lambda: [data.to_scipy(), data.y],
    }[job.get("given", "store")]()
    call, settings = getattr(br, job["call"]), job["settings"] | {"checkpoint": checkpoint}
    if call is br.randomized_svd:
        U, s, Vt = call(*given, **settings)
        return U[:5] * s @ Vt
    if not isinstance(call, type):
        return call(*given, **settings).predict(data[:10])
    model = call(**settings).fit(*given)
    if call is br.MatrixCompletion:
        return np.array(view(model, "completed"))[:5]
    if call is br.ImplicitALS:
        return model.row_factors_[:5] @ model.column_factors_.T
    if hasattr(model, "predict_proba"):
        return model.predict_proba(data[:20])
    if call is br.LowRank:
        return model.transform(data[:5]) @ model.components_
    return np.append(model.predict(data[:20]), getattr(model, "cv_errors_", []))
