"""Small PLINK filesets, written bit by bit from the format's description."""

from pathlib import Path

import numpy as np

_BITS = {2: "00", 1: "10", 0: "11"}  # by the copies of the first allele. A missing call is 01.


def cohort(n_people=61, n_variants=90, seed=0):
    """Genotypes with missing calls, one variant that does not vary, and a trait."""
    rng = np.random.default_rng(seed)
    G = rng.binomial(2, rng.uniform(0.1, 0.9, n_variants), (n_people, n_variants)).astype(float)
    y = (G - G.mean(axis=0)) @ rng.normal(0, 0.2, n_variants) + rng.normal(size=n_people)
    G[:, 5] = 0
    G[rng.random(G.shape) < 0.05] = np.nan
    return G, y


def filled(G, like=None):
    return np.where(np.isnan(G), np.nanmean(G if like is None else like, axis=0), G)


def write_fileset(stem, G, y=None, *, ids=None, alleles=None):
    """Returns the .bed's path. Person i is f{i // 2} p{i}."""
    content = bytearray(b"\x6c\x1b\x01")
    for variant in G.T:
        for start in range(0, len(variant), 4):
            content.append(int("".join(_BITS.get(g, "01") for g in variant[start:][:4][::-1]), 2))
    Path(f"{stem}.bed").write_bytes(content)
    ids = range(G.shape[1]) if ids is None else ids
    pairs = zip(ids, alleles or ["A G"] * G.shape[1], strict=True)
    Path(f"{stem}.bim").write_text("".join(f"1 v{j} 0 {j + 1} {both}\n" for j, both in pairs))
    traits = np.full(len(G), -9) if y is None else y
    write_people(f"{stem}.fam", np.c_[np.zeros((len(G), 3), int).astype(object), traits])
    return f"{stem}.bed"


def write_people(path, values, header=None, order=None, separator=" "):
    lines = [] if header is None else [header.split()]
    for i in range(len(values)) if order is None else order:
        cells = [str(x).replace("nan", "NA") for x in np.atleast_1d(values[i]).tolist()]
        lines.append([f"f{i // 2}", f"p{i}", *cells])
    Path(path).write_text("".join(separator.join(cells) + "\n" for cells in lines))
    return str(path)
