"""What writing a release's fixtures and checking them share.

An archive's `index.json` refers to `VIEWS` by name. Add to them freely, but keep the meaning of
those that are there.
"""

from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp

import bigridge as br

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
