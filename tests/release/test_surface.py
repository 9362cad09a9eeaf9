"""The public surface is exactly what `surface.txt` says, section by section."""

import inspect
import re
import tomllib
import warnings
from abc import ABC
from contextlib import chdir
from pathlib import Path
from unittest import mock

import anndata
import click
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from click.testing import CliRunner
from distributed import Client, LocalCluster

import bigridge as br
from bigridge.cli import model_flags
from bigridge.cli.main import main
from bigridge.core.stopping import Stopped
from bigridge.inputs import choice
from bigridge.models import kernel_ridge, options, validation
from tests.cli.invoking import facts

PIN, PACKAGE = Path(__file__).with_name("surface.txt"), Path(br.__file__).parent

_rng = np.random.default_rng(0)
X = pd.DataFrame(_rng.random((20, 3)), columns=["a", "b", "c"])
y = X.to_numpy() @ [1, -2, 0] + _rng.normal(size=20)


def is_ours(thing):
    return thing.__module__.startswith("bigridge")


def signature(function):
    """Without annotations, which can change freely, or `self`."""
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(bare))


def members(label, instance):
    """What other libraries' base classes bring changes with their versions, so they are named."""
    kind = type(instance)
    ours = [base for base in kind.__mro__ if is_ours(base)]
    for base in {base for own in ours for base in own.__bases__}:
        if base not in (object, ABC) and (not is_ours(base) or base.__name__ in br.__all__):
            yield f"{label} derives from {base.__name__}"
    for name in {name for holder in (instance, *ours) for name in vars(holder)}:
        member = inspect.getattr_static(instance, name)
        is_scikit_learns = re.fullmatch(r"set_\w+_request", name)
        if inspect.isfunction(member):
            is_protocol = name in ("__len__", "__getitem__", "__iter__")
            if is_protocol or not name.startswith("_"):
                yield f"{label}.{name}{signature(member)}"
        elif not (name.startswith("_") or is_scikit_learns or name in parameters_of(instance)):
            yield f"{label}.{name}"


def parameters_of(instance):
    return instance.get_params() if hasattr(instance, "get_params") else ()


def python():
    made_by_functions = (br.Dataset, br.RegularizationPath, br.DataError)
    for name in dir(br):
        thing = getattr(br, name)
        has_signature = callable(thing) and thing not in made_by_functions
        yield name + (signature(thing) if has_signature else "")
        if thing is br.Features:
            yield from members(name, thing().fit(X))
        elif hasattr(thing, "fit"):
            yield from members(name, model := thing(max_iter=5).fit(X.to_numpy(), y > 0))
            if hasattr(model, "history_"):
                yield from (f"{name}.history_ has {column}" for column in model.history_)
            if hasattr(model, "recommend"):
                yield from (f"{name}.recommend() has {column}" for column in model.recommend())
                yield from (f"{name}.similar() has {column}" for column in model.similar([0]))
                yield from (f"{name}.evaluate() has {key}" for key in model.evaluate(X.to_numpy()))
            yield from (f"{name}.trials_ has {column}" for column in getattr(model, "trials_", ()))
    yield from members("Dataset", br.to_zarr("data", X, y))
    yield from members("DataError", br.DataError())
    yield from members("Convergence", br.Convergence(True, 0.0, 1, 1))
    yield from members("ridge_path()", br.ridge_path(X, y, [1.0]))
    yield from members("enet_path()", br.enet_path(X, y, [1.0]))


def words():
    choices = {
        "solver": options.SOLVERS,
        "cv": validation._BY_ROW,
        "kernel": kernel_ridge.KERNELS,
        "format": choice._FORMATS,
        "--cv": model_flags._CV_METHODS,
    }
    yield from (f"{name} {word}" for name, known in choices.items() for word in known)
    for model, flags in (model_flags.FLAGS_OF_MODEL | model_flags.FLAGS_OF_RECOMMENDER).items():
        yield from (f"--model {model} takes --{flag.replace('_', '-')}" for flag in flags)


def values_of(parameter):
    kind = parameter.type
    if isinstance(kind, click.Choice):
        return "|".join(kind.choices)
    if isinstance(kind, click.IntRange | click.FloatRange):
        low, high = ("" if end is None else end for end in (kind.min, kind.max))
        opens, closes = "[("[kind.min_open], "])"[kind.max_open]
        return f"{kind.name.split()[0]}{opens}{low}..{high}{closes}"
    return kind.name.lstrip("_")


def commands():
    yield from (f"bigridge {flag}" for flag in main.context_settings["help_option_names"])
    yield from (f"bigridge {flag}" for parameter in main.params for flag in parameter.opts)
    for name, command in main.commands.items():
        defaults = command.make_context(name, [], resilient_parsing=True).params
        arguments = [each for each in command.params if isinstance(each, click.Argument)]
        usage = [
            f"{each.metavar or each.name.upper()}".removesuffix("...")
            + "..." * (each.nargs < 0)
            + "?" * (not each.required)
            for each in arguments
        ]
        yield " ".join([name, *usage])
        for option in (each for each in command.params if each not in arguments):
            default = defaults[option.name]
            has_default = isinstance(default, str | int | float) and default is not False
            parts = [name, "/".join(option.opts + option.secondary_opts)]
            parts += [values_of(option)] * (not option.is_flag)
            parts += ["repeatable"] * option.multiple + ["required"] * option.required
            yield " ".join(parts + [f"default={default}"] * has_default)


def exit_codes():
    def code(command):
        return CliRunner().invoke(main, command).exit_code

    br.to_zarr("data", X, y)
    yield f"done {code('info data')}"
    yield f"bad usage {code('info')}"
    yield f"bad input {code('info absent')}"
    yield f"not converged {code('fit data --out m --alpha 1 --solver cg --max-iter 1')}"
    for name, error in {"stopped": Stopped(), "anything else": OSError()}.items():
        with mock.patch.object(br.Ridge, "fit", side_effect=error):
            yield f"{name} {code('fit data --out other --alpha 1')}"


FILES = {
    "rows.svm": "1 1:1\n2 2:1\n4 1:1 2:3\n",
    "table.csv": "id,x,t,w,g,y\na,1,u,1,p,1\nb,,v,1,p,2\nc,3,u,2,q,\nd,4,v,1,q,5\ne,2,u,1,q,3\n",
    "new.csv": "id,x,t,w,g,y\na,1,u,1,p,1\nb,,v,1,p,2\nc,3,z,2,q,\nd,4,v,1,q,5\n",
    "dated.csv": "d,t,y\n2024-01-05,so good,1\n",
    "ratings.csv": "user,film,stars\na,x,1\na,y,2\nb,x,3\nb,x,4\nb,y,\nc,y,5\n",
}
_ROLES = "--target y --id id --weight w --group g"
# Between them they give every key, also those that appear only with certain input.
RUNS = {
    "convert svmlight": "convert rows.svm rows",
    "convert table": f"convert table.csv table {_ROLES} --missing mean",
    "convert dates and text": "convert dated.csv dated --target y --dates d --text t",
    "convert like": "convert new.csv new --like table",
    "convert triplets": "convert ratings.csv ratings",
    "info dataset": "info rows",
    "info anndata": "info cells.zarr",
    "verify": "verify rows",
    "fit": f"fit table.csv --out ridge {_ROLES} --missing drop --alphas 1,2 --cv 2",
    "fit by default": f"fit table.csv --out tuned {_ROLES} --missing drop",
    "info regression": "info ridge",
    "predict regression": "predict ridge new.csv --missing drop --out out.csv",
    "evaluate regression": "evaluate ridge new.csv --missing drop",
    "coefficients": "coefficients ridge --out out.csv",
    "standard errors": "coefficients ridge --data table.csv --out out.csv",
    "fit classifier": "fit table.csv --out classes --model logistic --target t --drop x,y --cv 2",
    "predict classifier": "predict classes table.csv --out out.csv",
    "evaluate classifier": "evaluate classes table.csv",
    "convert offset": "convert table.csv counts --target y --offset w --drop x",
    "fit counts": "fit rows --out poisson --model poisson --alpha 1",
    "predict counts": "predict poisson rows --out out.csv",
    "evaluate counts": "evaluate poisson rows",
    "report": "report ridge --out out.html",
    "complete": "complete ratings.csv --out films --rank 1 --alpha 1",
    "info completion": "info films",
    "predict completion": "predict films ratings --out out.csv",
    "evaluate completion": "evaluate films ratings",
    "recommend": "recommend films --out out.csv",
    "complete implicit": "complete ratings --out factors --model implicit",
    "complete ease": "complete ratings --out weights --model ease",
    "evaluate clicks": "evaluate weights ratings",
    "recommend clicks": "recommend weights --out out.csv",
    "similar": "similar weights --out out.csv",
}


def results():
    for name, text in FILES.items():
        Path(name).write_text(text)
    anndata.AnnData(sp.csr_matrix(np.eye(2))).write_zarr("cells.zarr")
    for label, command in RUNS.items():
        for key, value in facts(command).items():
            yield f"{label}: {key}"
            if isinstance(value, dict):
                yield from (f"{label}: {key}.{inner}" for inner in value)
        if (table := Path("out.csv")).exists():
            yield f"{label} writes {table.read_text().splitlines()[0]}"
            table.unlink()


def settings():
    for source in PACKAGE.rglob("*.py"):
        keys = re.findall(r'config\.get\(\s*"([^"]+)"', source.read_text(encoding="utf-8"))
        yield from (f"Dask key {key}" for key in keys if "._" not in key)
    project = tomllib.loads((PIN.parents[2] / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"].keys() - {"benchmark", "docs", "lint", "test"}
    yield from (f"extra {name}" for name in extras)
    yield from (f"program {name}" for name in project["scripts"])


def dashboard():
    def routes(router):
        for rule in router.rules:
            if hasattr(rule.target, "rules"):
                yield from routes(rule.target)
            else:
                yield rule.matcher.regex.pattern.removesuffix("$")

    loopback = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    loopback["worker_dashboard_address"] = "127.0.0.1:0"
    with (
        LocalCluster(
            n_workers=1, processes=False, scheduler_kwargs={"dashboard": False}, **loopback
        ) as cluster,
        Client(cluster) as client,
    ):
        router = cluster.scheduler.http_application.default_router
        before = set(routes(router))
        br.Ridge().fit(X, y)
        pages = set(routes(router)) - before - {"/bigridge.json"}  # the page's own feed
        yield from (f"route {route}" for route in pages)
        yield from (f"event {key}" for key in client.get_events("bigridge")[-1][1])


SECTIONS = (python, words, commands, exit_codes, results, settings, dashboard)


def pinned(name):
    sections = dict(re.findall(r"^\[(\w+)\]\n((?:.+\n)*)", PIN.read_text(encoding="utf-8"), re.M))
    return set(sections.get(name, "").splitlines())


@pytest.mark.parametrize("section", SECTIONS)
def test_the_public_surface_is_as_pinned(section, tmp_path):
    with chdir(tmp_path), warnings.catch_warnings(action="ignore"):
        found = set(section())
    expected, complaints = pinned(section.__name__), []
    if gone := sorted(expected - found):
        complaints += [
            "Removed or changed. If that is meant, give the upgrade step in CHANGELOG.md:",
            *gone,
            "",
        ]
    if new := sorted(found - expected):
        place = f"[{section.__name__}] in {PIN.name}"
        complaints += [f"New and public. If that is meant, add it to {place}:", *new]
    if complaints:
        pytest.fail("\n".join(complaints), pytrace=False)
