import re
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from bigridge import open_zarr
from data_generators import Genotypes, Tall, Text
from data_generators.__main__ import main

GENERATORS = [Text(3000, 20_000), Tall(12_000, 300, dtype="float32"), Genotypes(1200, 1000)]
each_generator = pytest.mark.parametrize("generator", GENERATORS, ids=["text", "tall", "genotype"])


@each_generator
def test_a_seed_gives_the_same_data_under_any_memory_limit(tmp_path, generator):
    X, y = generator.in_memory()
    assert (X.shape, X.dtype) == ((generator.rows, generator.columns), generator.dtype)
    assert len(list(generator.blocks())) > 1
    for name, limit in (("tight", "460MB"), ("free", None)):
        data = replace(generator).write(tmp_path / name, memory_limit=limit)
        assert (data.to_scipy() != X).nnz == 0
        np.testing.assert_array_equal(data.y, y)


@each_generator
def test_fewer_rows_are_a_prefix_and_another_seed_is_not(generator):
    X, y = generator.in_memory()
    first_X, first_y = replace(generator, rows=50).in_memory()
    assert (first_X != X[:50]).nnz == 0
    np.testing.assert_array_equal(first_y, y[:50])
    assert (replace(generator, rows=50, seed=1).in_memory()[0] != first_X).nnz > 0


@each_generator
def test_the_noise_has_the_stated_size(generator):
    X, y = generator.in_memory()
    signal = X @ generator.coefficients
    noise = y - generator.intercept - signal
    assert noise.std() == pytest.approx(generator.noise_sd, rel=0.1)
    assert noise.std() / signal.std() == pytest.approx(generator.noise, rel=0.15)


@pytest.mark.parametrize("kind", [Text, Tall, Genotypes])
def test_least_squares_recovers_the_coefficients(kind):
    generator = kind(5000, 200, noise=0.001, intercept=-7)
    X, y = generator.in_memory()
    fit = np.linalg.lstsq(np.column_stack([np.ones(y.size), X.toarray()]), y)[0]
    np.testing.assert_allclose(fit, [-7, *generator.coefficients], atol=0.02)


def test_text_is_as_skewed_as_real_text():
    X, _ = Text(10_000, 100_000).in_memory()
    counts = np.sort(np.bincount(X.indices, minlength=X.shape[1]))[::-1]
    assert counts[:1000].sum() > X.nnz / 4
    assert counts[0] > 500 * np.median(counts)
    assert np.log(np.diff(X.indptr)).std() == pytest.approx(0.6, abs=0.05)
    np.testing.assert_allclose((X * X).sum(axis=1), 1)


def test_documents_of_a_topic_share_their_words():
    X, _ = Text(500, 100_000).in_memory()
    similarity = (X @ X.T).toarray()[np.triu_indices(500, 1)]
    same_topic, others = np.quantile(similarity, [0.99, 0.95])  # one pair in 50 shares a topic
    assert same_topic > 1.5 * others


@pytest.mark.parametrize(("columns", "per_row"), [(50_000, 300), (150, 100), (30, 30), (5, 1)])
def test_the_nonzeros_asked_for_remain_once_repeats_have_merged(columns, per_row):
    generator = Text(1, columns, per_row=per_row)
    X, _ = replace(generator, rows=2 * generator._block_rows).in_memory()
    X.sum_duplicates()
    assert X.count_nonzero() == X.shape[0] * per_row


@pytest.mark.parametrize("linkage", [0, 0.8])
def test_genotypes_have_skewed_frequencies_and_linked_neighbours(linkage):
    generator = Genotypes(4000, 400, linkage=linkage)
    X = generator.in_memory()[0].toarray()
    assert np.unique(X).tolist() == [0, 1, 2]
    np.testing.assert_allclose(X.mean(axis=0) / 2, generator.frequencies, atol=0.025)
    assert np.median(generator.frequencies) < 0.05 < 0.4 < generator.frequencies.max()
    correlation = np.corrcoef(X.T)
    assert (np.diag(correlation, 1).mean() > 0.15) == (linkage > 0)
    assert abs(np.diag(correlation, 20).mean()) < 0.01


def test_the_generators_own_memory_counts_towards_the_limit(tmp_path):
    generator = Text(10, 2_000_000)
    with pytest.raises(MemoryError) as refusal:
        generator.write(tmp_path / "data.zarr", memory_limit="485MB")
    amounts = re.search(r"at least (\d+)MB.* another (\d+)MB", str(refusal.value), re.DOTALL)
    limit = f"{int(amounts[1]) + int(amounts[2])}MB"
    assert generator.write(tmp_path / "data.zarr", memory_limit=limit).shape == (10, 2_000_000)


def run(kind, store, *options):
    return CliRunner().invoke(main, [kind, str(store), "--rows=40", "--columns=150", *options])


@pytest.mark.parametrize(
    ("name", "kind"), [("text", Text), ("tall", Tall), ("genotype", Genotypes)]
)
def test_the_command(tmp_path, name, kind):
    options = ["--seed=5", "--dtype=float32", "--memory-limit=1GB"]
    result = run(name, tmp_path / "data.zarr", *options, f"--coefficients={tmp_path}/true.npy")
    assert (result.exit_code, result.stdout[:18]) == (0, "<Dataset 40 × 150,")
    generator = kind(40, 150, seed=5, dtype="float32")
    np.testing.assert_array_equal(open_zarr(tmp_path / "data.zarr").y, generator.in_memory()[1])
    np.testing.assert_array_equal(np.load(tmp_path / "true.npy"), generator.coefficients)


@pytest.mark.parametrize(
    ("kind", "option", "message"),
    [
        ("text", "--per-row=151", "per_row must be from 1 to the 150 columns"),
        ("text", "--rows=0", "rows must be from 1"),
        ("text", "--linkage=0.5", "--linkage does not apply to text data"),
        ("tall", "--noise=-1", "noise must be 0 or more"),
        ("tall", "--memory-limit=10MB", "needs a memory limit of at least"),
        ("tall", "--memory-limit=plenty", "plenty"),
        ("genotype", "--linkage=2", "linkage must be from 0 to 1"),
    ],
)
def test_the_command_names_a_bad_option(tmp_path, kind, option, message):
    result = run(kind, tmp_path / "data.zarr", option)
    assert (result.exit_code, message in result.stderr) == (2, True)
    assert not any(tmp_path.iterdir())
