import numpy as np
import pytest
import scipy.sparse as sp

from bigridge.core.block import Block
from bigridge.kernels import products
from bigridge.operators import tiles


@pytest.fixture(params=[np.float32, np.float64])
def dense_and_block(request):
    rng = np.random.default_rng(0)
    dense = (rng.standard_normal((23, 17)) * (rng.random((23, 17)) < 0.3)).astype(request.param)
    dense[[0, 9, 22]] = 0
    # Picking columns out of order leaves the positions within a line unsorted.
    order = rng.permutation(17)
    return dense[:, order].astype(float), Block.from_scipy(sp.csr_array(dense)[:, order])


@pytest.mark.parametrize("width", [1, 2, 4, 8])
def test_products_are_summed_in_float64(dense_and_block, width):
    B, block = dense_and_block
    rng = np.random.default_rng(1)
    across, along, weights = rng.random((17, width)), rng.random((23, width)), rng.random(23)
    np.testing.assert_allclose(tiles.gather(block, across), B @ across, atol=1e-14)

    out = np.ones((17, width))
    tiles.scatter(block, along, out)
    np.testing.assert_allclose(out, 1 + B.T @ along, atol=1e-14)
    for own, diagonal in ((None, np.eye(23)), (weights, np.diag(weights))):
        out = np.ones((17, width))
        tiles.gather_scatter(block, own, across, out)
        np.testing.assert_allclose(out, 1 + B.T @ diagonal @ B @ across, atol=1e-13)


def test_gram_matrix_and_its_diagonal(dense_and_block):
    B, block = dense_and_block
    weights = np.arange(23.0) % 4
    half, diagonal = np.zeros((17, 17)), np.zeros(17)
    products.half_gram(*block.arrays, weights, half)
    products.gram_diagonal(*block.arrays, weights, diagonal)
    np.testing.assert_allclose(half + half.T, B.T * weights @ B, atol=1e-13)
    np.testing.assert_allclose(diagonal, weights @ B**2)


@pytest.mark.parametrize("count", [1, 2, 3, 5, 8, 9, 20])
def test_tiles_hold_the_vectors_as_columns(count):
    vectors = np.random.default_rng(0).random((count, 11))
    packed = tiles.pack(vectors)
    np.testing.assert_array_equal(np.hstack(list(packed))[:, :count], vectors.T)
    np.testing.assert_array_equal(tiles.unpack(packed, count), vectors)
