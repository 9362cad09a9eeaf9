"""The two steps of the pipeline that are more than one bigridge command."""

import argparse
import csv
import json
import math
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

BAD_INPUT, NOT_CONVERGED = 2, 3  # bigridge's exit codes
_LOSSES, _GAINS = ("rmse", "deviance", "log_loss"), ("r2", "auc", "accuracy", "recall", "ndcg")


def fit(
    words: list[str], flags: str, start: Path, out: Path, checkpoint: Path, summary: Path | None
) -> None:
    """Fit from `start`, if it is there. A candidate has a `summary`, and becomes the next start."""
    # The time limit's signal reaches bigridge too. This process must stay until that has saved.
    signal.signal(signal.SIGTERM, lambda *received: None)
    command = ["bigridge", *words, *shlex.split(flags), "--json"]
    command += [f"--out={out}", f"--checkpoint={checkpoint}"]
    has_start = start.exists()
    ended = _run([*command, f"--start={start}"] if has_start else command)
    if has_start and ended.returncode == BAD_INPUT:
        # A kernel model takes no start, and none does once the number of targets has changed.
        print("Trying again without a start.", flush=True)
        has_start, ended = False, _run(command)
    print(ended.stdout, end="")
    # A candidate that did not converge is only left out of the choice.
    if ended.returncode and not (summary and ended.returncode == NOT_CONVERGED):
        sys.exit(ended.returncode)
    shutil.rmtree(checkpoint, ignore_errors=True)
    if summary:
        facts = json.loads(ended.stdout) | {"flags": flags, "started": has_start}
        summary.write_text(json.dumps(facts, indent=1))
        _keep_alone(out, start)


def _run(command: list[str]) -> subprocess.CompletedProcess[str]:
    print(shlex.join(command), flush=True)
    return subprocess.run(command, stdout=subprocess.PIPE, text=True)


def _keep_alone(model: Path, place: Path) -> None:
    """Copy a model in place of all in that folder. A kill leaves no half of one under its name."""
    shutil.rmtree(copy := place.with_suffix(".partial"), ignore_errors=True)
    shutil.copytree(model, copy)
    if place.exists():
        shutil.rmtree(old := place.with_suffix(".old"), ignore_errors=True)
        place.rename(old)
    copy.rename(place)
    for other in set(place.parent.iterdir()) - {place}:
        shutil.rmtree(other)


def choose(score: str, table: Path, model: Path, flags: Path, candidates: list[Path]) -> None:
    """Copy the converged candidate with the best score. Of equals, the first is kept."""
    fits, scores = (
        {folder: json.loads((folder / name).read_text()) for folder in candidates}
        for name in ("fit.json", "scores.json")
    )
    usable = [folder for folder in candidates if fits[folder]["converged"]]
    if not usable:
        sys.exit("Error: No candidate converged. Raise --max-iter or --tol in their flags.")
    _check_comparable(score, [scores[folder] for folder in usable])
    sign = 1 if score.endswith(_LOSSES) else -1
    best = min(usable, key=lambda folder: sign * scores[folder][score])
    with table.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["candidate", score, "baseline", "converged", "started", "kept"])
        for folder, found in scores.items():
            baseline = found.get(f"constant_{score}", found.get(f"popular_{score}"))
            facts = fits[folder]["converged"], fits[folder]["started"], folder == best
            writer.writerow([folder.name, found.get(score), baseline, *facts])
    shutil.copytree(best / "model.zarr", model)
    flags.write_text(fits[best]["flags"], encoding="utf-8")


def _check_comparable(score: str, scores: list[dict[str, Any]]) -> None:
    shared = [
        name
        for name in scores[0]
        if name.endswith(_LOSSES + _GAINS)
        and not name.startswith(("constant_", "popular_"))
        and all(found.get(name) is not None for found in scores)
    ]
    if score not in shared:
        sys.exit(
            f"Error: Not every candidate has a finite {score} on the validation files. "
            f"The scores that they share: {', '.join(shared) or 'none'}."
        )
    # The best constant's score depends only on the data and on how errors are counted.
    constants = [found.get(f"constant_{score}") or 0 for found in scores]
    if not math.isclose(min(constants), max(constants), rel_tol=1e-6):
        sys.exit(
            f"Error: The candidates measure {score} in different ways, as with another --power or "
            "--class-weight, so it cannot choose between them."
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    steps = parser.add_subparsers(required=True)
    (fitting := steps.add_parser("fit")).set_defaults(step=fit)
    fitting.add_argument("words", nargs="+")
    fitting.add_argument("--flags", default="")
    for name in ("--start", "--out", "--checkpoint", "--summary"):
        fitting.add_argument(name, type=Path)
    (choosing := steps.add_parser("choose")).set_defaults(step=choose)
    choosing.add_argument("score")
    for name in ("table", "model", "flags"):
        choosing.add_argument(name, type=Path)
    choosing.add_argument("candidates", type=Path, nargs="+")
    arguments = vars(parser.parse_args())
    arguments.pop("step")(**arguments)


if __name__ == "__main__":
    main()
