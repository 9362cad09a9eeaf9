"""What `fit` does unasked for a table, when the penalty is its own to choose."""

import logging
import shlex
from typing import Any

from bigridge.cli.model_flags import FLAGS_OF_MODEL, SCALING_FLAGS
from bigridge.cli.results import Result
from bigridge.engine.dataset import Dataset
from bigridge.store.container import Container

log = logging.getLogger("bigridge")


def chooses_freely(settings: dict[str, Any]) -> bool:
    """A penalty that the user gives is meant for the columns as they are."""
    is_linear = "standardize" in FLAGS_OF_MODEL[settings["model"]]
    return is_linear and settings["alpha"] is None and settings["alphas"] is None


def scale_numbers(estimator: Any, data: Dataset, settings: dict[str, Any]) -> None:
    encoding = data._columns.encoding
    if encoding is None or any(map(settings.get, SCALING_FLAGS)):
        return
    if chooses_freely(settings):
        estimator.set_params(standardize="numbers")
    elif hasattr(estimator, "standardize") and (encoding.n_numbers or encoding.date_columns):
        log.info("Numbers keep their units. --standardize-numbers would penalise them alike.")


def flags_to_repeat(model_path: str, alpha: object, *, from_files: bool) -> Result:
    """With the rest of the command, they give the same model without a search."""
    description = Container(model_path, "model").description
    if "encoding" not in description:
        return {}
    flags = ["--alpha", repr(alpha)] if isinstance(alpha, float) else []
    flags += ["--standardize-numbers"] * (description["parameters"]["standardize"] == "numbers")
    for column in description["encoding"].get("date_columns", ()) if from_files else ():
        flags += ["--dates", column]
    return {"flags": shlex.join(flags)}
