"""PLINK files are read in place, as the dense matrix that they stand for."""

import gzip
from pathlib import Path

import dask
import fsspec
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import bigridge as br
from tests.filesets import cohort, filled, write_fileset, write_people
from tests.reference import dense_ridge
from tests.splitting import BOTH, in_parts

G, Y = cohort()
X, N = filled(G), len(G)


@pytest.fixture(autouse=True)
def _in_small_blocks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with dask.config.set({"bigridge.block-size": 20_000}):
        yield


@pytest.fixture
def bed():
    return write_fileset("a", G, Y)


@pytest.mark.parametrize("n_people", [60, 61, 63])
def test_a_missing_genotype_is_its_variants_mean(n_people):
    genotypes, y = cohort(n_people)
    data = br.open_plink(write_fileset("a", genotypes, y))
    np.testing.assert_allclose(data.to_scipy().toarray(), filled(genotypes))
    np.testing.assert_allclose(data[[7, 2, 7]].to_scipy().toarray(), filled(genotypes)[[7, 2, 7]])
    np.testing.assert_array_equal(data.y, y)
    assert (data.row_ids[3], data.column_ids[4]) == ("p3", "v4")


@pytest.mark.parametrize("count", [1, 3, 9])
@pytest.mark.parametrize("shape", [(61, 90), (130, 35)])
def test_packed_products_give_the_dense_fit(shape, count):
    """Neither count is a multiple of 4, and a weight of 0 must not count in a variant's scale."""
    genotypes, rng = cohort(*shape)[0], np.random.default_rng(1)
    y, weights = rng.normal(size=(shape[0], count)), rng.choice([0, 0.5, 2], shape[0])
    with dask.config.set({"bigridge.block-size": 80_000}):
        model = br.Ridge(30.0, solver="cg", tol=1e-10).fit(
            write_fileset("a", genotypes), y, weights
        )
    for coef, target in zip(np.atleast_2d(model.coef_), y.T, strict=True):
        expected = dense_ridge(filled(genotypes), target, 30.0, weights, standardize=True)[0]
        np.testing.assert_allclose(coef, expected, atol=1e-8)


@pytest.mark.parametrize("model", [br.Ridge(30.0, solver="cg"), br.RidgeCV(solver="cg")])
def test_vectors_may_be_in_parts(bed, model):
    data = br.open_plink(bed, covariates=write_people("c.txt", np.arange(N) % 7))
    expected = clone(model).fit(data).predict(data)
    with in_parts(BOTH, part_length=16):
        np.testing.assert_allclose(clone(model).fit(data).predict(data), expected, atol=1e-5)


def test_chromosomes_are_joined_in_order():
    for number, ids in ((10, range(50, 90)), (2, range(50))):
        write_fileset(f"chr{number}", G[:, ids], Y, ids=ids)
    for pattern in ("chr*.bed", "chr*"):
        np.testing.assert_allclose(br.open_plink(pattern).to_scipy().toarray(), X)


def test_a_fileset_is_read_by_url_or_compressed(bed):
    for suffix in ("bed", "bim", "fam"):
        content = Path(f"a.{suffix}").read_bytes()
        fsspec.filesystem("memory").pipe(f"/plink/a.{suffix}", content)
        Path(f"b.{suffix}.gz").write_bytes(gzip.compress(content))
    for source in ("memory://plink/a.bed", "b.bed.gz"):
        np.testing.assert_allclose(br.open_plink(source).to_scipy().toarray(), X)


def test_variants_are_standardised_unless_the_user_says_not(bed):
    for given, standardize in (("auto", True), (False, False)):
        model = br.Ridge(30.0, standardize=given, solver="cg", tol=1e-10).fit(bed)
        coef, intercept = dense_ridge(X, Y, 30.0, standardize=standardize)
        np.testing.assert_allclose(model.coef_, coef, atol=1e-9)
        np.testing.assert_allclose(model.predict(bed), X @ coef + intercept, atol=1e-8)


def test_workers_read_their_own_variants(bed, cluster):
    model = br.Ridge(30.0).fit(Path(bed).resolve())
    np.testing.assert_allclose(model.coef_, dense_ridge(X, Y, 30.0, standardize=True)[0], atol=1e-5)


@pytest.mark.parametrize(
    "model",
    [
        br.Lasso(0.05, standardize=True, tol=1e-12),
        br.LogisticRidge(20.0, standardize=True, tol=1e-9),
        br.KernelRidge(standardize=True, tol=1e-9),
    ],
)
def test_other_models_see_an_ordinary_matrix(model):
    is_known, is_case = np.arange(N) % 7 > 0, Y > 0
    bed = write_fileset("a", G, np.where(is_known, 1 + is_case, -9))
    expected = clone(model).fit(X, 1.0 * is_case, 1.0 * is_known)._linear_scores(X)
    np.testing.assert_allclose(model.fit(bed)._linear_scores(bed), expected, atol=1e-5)


@pytest.mark.parametrize("header", [None, "FID IID a b", "#FID IID a b"])
@pytest.mark.parametrize("separator", [" ", "\t", " \t "])
def test_traits_are_matched_by_id_in_any_order(bed, header, separator):
    values = np.c_[np.r_[Y, 1], 1 + np.arange(N + 1) % 2]  # The last person is not in the .fam.
    values[3], values[4] = np.nan, -9
    order = np.random.default_rng(0).permutation(np.arange(1, N + 1))
    file = write_people("t.txt", values, header, order, separator)
    expected = values[:N] - [0, 1]
    expected[[0, 3, 4]] = np.nan
    np.testing.assert_array_equal(br.open_plink(bed, target_file=file).y, expected)
    second = br.open_plink(bed, target_file=file, target="b" if header else "PHENO2")
    np.testing.assert_array_equal(second.y, expected[:, 1])


@pytest.mark.parametrize("options", [{"sep": "\t"}, {"sep": "\t", "quoting": 2}, {"sep": ","}])
def test_traits_may_be_saved_as_pandas_or_r_would(bed, options):
    table = pd.DataFrame({"IID": [f"p{i}" for i in range(N)], "a": np.r_[np.nan, Y[1:]], "b": Y})
    name = "t.csv" if options["sep"] == "," else "t.txt"
    table[::-1].to_csv(name, index=False, encoding="utf-8-sig", lineterminator="\r\n", **options)
    np.testing.assert_array_equal(br.open_plink(bed, target_file=name).y, table[["a", "b"]])


def test_cases_may_be_coded_either_way(bed):
    is_case = 1.0 * (Y > 0)
    codes = np.c_[is_case, np.r_[0, 1 + is_case[1:]]]
    with pytest.warns(UserWarning, match="0 a gap, of which there are 1"):
        y = br.open_plink(bed, target_file=write_people("t.txt", codes)).y
    np.testing.assert_array_equal(y, np.c_[is_case, np.r_[np.nan, is_case[1:]]])


def test_covariates_have_no_penalty(bed):
    age, site = np.random.default_rng(1).normal(50, 9, N), np.resize(["x", "y", "z"], N)
    cells = np.c_[age.astype(object), site]
    file = write_people("c.txt", cells, "FID IID age site", range(N - 1, 0, -1))
    with pytest.warns(UserWarning, match="left out for lacking a covariate: 1"):
        data = br.open_plink(bed, covariates=file)
    model = br.Ridge(30.0, tol=1e-10).fit(data)
    whole, factors = np.c_[X, age, site == "y", site == "z"], np.r_[np.ones(90), 0, 0, 0]
    coef, intercept = dense_ridge(whole[1:], Y[1:], 30.0, standardize=True, penalty_factor=factors)
    np.testing.assert_allclose(model.coef_, coef, atol=1e-8)
    assert model.coefficients().index[-3:].tolist() == ["age", "site=y", "site=z"]
    np.testing.assert_allclose(model.predict(data)[1:], whole[1:] @ coef + intercept)
    with pytest.warns(UserWarning, match="comes with none"):
        assert np.ptp(model.predict(bed) - X @ coef[:90]) < 1e-7


@pytest.mark.parametrize("options", [{"sep": "\t"}, {"sep": " "}])
def test_a_level_may_have_spaces(bed, options):
    site = np.resize(["Addis Ababa", "New York"], N)
    table = pd.DataFrame({"IID": [f"p{i}" for i in range(N)], "FID": "f", "site": site, "age": Y})
    table.to_csv("c.txt", index=False, **options)
    data = br.open_plink(bed, covariates="c.txt")
    np.testing.assert_array_equal(data.to_scipy().toarray()[:, 90:], np.c_[site == "New York", Y])

    model = br.Ridge(30.0).fit(data)
    table.replace("New York", "Oslo").to_csv("new.txt", index=False, **options)
    with pytest.warns(UserWarning, match='has not seen, such as "Oslo"'):
        br.convert(bed, "new.zarr", covariates="new.txt", like=model)


def test_numbers_with_a_decimal_comma_are_not_levels(bed):
    file = write_people("c.txt", [f"{y:.2f}".replace(".", ",") for y in Y])
    with pytest.raises(br.DataError, match=r"c.txt, line 1: .* not a finite number"):
        br.open_plink(bed, covariates=file)


def test_another_fileset_is_matched_by_id_and_alleles(bed):
    br.Ridge(30.0).fit(bed).save("model")
    model, new = br.load_model("model"), cohort(9, 91, seed=1)[0]
    order = np.random.default_rng(0).permutation(np.arange(1, 91))  # v0 is absent, and v90 new.
    alleles = {1: "A T", 2: "0 G", 3: "0 A"} | dict.fromkeys(range(10, 40), "G A")
    written = new.copy()
    written[:, [3, *range(10, 40)]] = 2 - new[:, [3, *range(10, 40)]]
    own = [alleles.get(j, "A G") for j in order]
    other = write_fileset("b", written[:, order], ids=order, alleles=own)
    new[:, :2] = np.nan
    expected = filled(new[:, :90], like=G) @ model.coef_ + model.intercept_
    with pytest.warns(UserWarning, match="lacks 1 of the model's 90 variants.* alleles for 1"):
        predictions = [
            model.predict(other),
            model.predict(br.open_plink(other)[::-1])[::-1],
            model.predict(br.convert(other, "b.zarr", like=model)),
        ]
    np.testing.assert_allclose(predictions, [expected] * 3)


def test_a_store_remembers_its_alleles(bed):
    model = br.Ridge(30.0).fit(br.convert(bed, "a.zarr"))
    swapped = write_fileset("b", 2 - G, alleles=["G A"] * 90)
    np.testing.assert_allclose(model.predict(swapped), model.predict(X))
    with pytest.raises(br.DataError, match="counts other alleles"):
        model.predict(br.to_zarr("b.zarr", swapped))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("a.bed", lambda x: b"chr1" + x[4:], "a.bed is not a PLINK .bed .* 63 68 72.* magic"),
        ("a.bed", lambda x: x[:2] + b"\0" + x[3:], "early order"),
        ("a.bed", lambda x: x[:-1], "a.bed has 1,442 bytes, but the 90 variants .* take 1,443"),
        ("a.bim", lambda x: x.split(b"\n", 1)[1], "the 89 variants"),
        ("a.fam", lambda x: x.split(b"\n", 1)[1], "the 60 people"),
        ("a.bim", lambda x: x.replace(b"v7 ", b"v2 "), 'line 8: .* "v2" is repeated .* line 3'),
        ("a.bim", lambda x: x.replace(b"v7 ", b""), "a.bim, line 8 has 5 cells"),
        ("a.bim", lambda x: x.replace(b" G\n", b"\n"), "line 10 has the number 10 where"),
        ("a.fam", lambda x: x.replace(b"p1 ", b"p0 "), 'line 2: "f0 p0" is also on line 1'),
        ("t.txt", lambda x: x.replace(b"p1 ", b"p0 "), 't.txt, line 2: "f0 p0" is also'),
        ("t.txt", lambda x: x.replace(b"f", b"F"), "no people in common"),
        ("t.txt", lambda x: x.replace(b"p2 ", b"p2 x"), "t.txt, line 3: .* not a finite number"),
        ("t.txt", lambda x: x.replace(b"\n", b" ill\n"), '"PHENO2" is text'),
        ("t.txt", lambda x: b"", "t.txt is empty"),
    ],
)
def test_a_bad_file_is_named(bed, name, change, message):
    write_people("t.txt", Y)
    Path(name).write_bytes(change(Path(name).read_bytes()))
    with pytest.raises(br.DataError, match=message):
        br.open_plink(bed, target_file="t.txt")


def test_sets_must_agree(bed):
    with pytest.raises(br.DataError, match="same people"):
        br.open_plink([bed, write_fileset("b", G[1:], ids=range(100, 190))])
    with pytest.raises(br.DataError, match="none of the model's variants"):
        br.Ridge().fit(bed).predict("b.bed")
    data = br.open_plink(bed)
    write_fileset("a", G[:, :80], Y)
    with pytest.raises(br.DataError, match="changed after it was opened"):
        br.Ridge().fit(data)
    Path("a.bim").unlink()
    with pytest.raises(FileNotFoundError, match=r"no \.bim file beside it"):
        br.open_plink(bed)
