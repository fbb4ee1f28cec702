import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from embedgeom.jobs.kernels.linalg.leading import leading_eigenpairs


@given(st.integers(1, 80), st.integers(1, 20), st.sampled_from([0, 1, 3, 1000]), st.integers(0, 99))
def test_a_planted_spectrum_is_found_even_with_equal_values(n, count, levels, seed):
    rng = np.random.default_rng(seed)
    planted = np.sort(rng.integers(levels + 1, size=n)).astype(float)
    basis = np.linalg.qr(rng.normal(size=(n, n)))[0]
    matrix = basis * planted @ basis.T
    values, vectors = leading_eigenpairs(matrix, count)
    np.testing.assert_allclose(values, planted[-count:], atol=1e-10)
    np.testing.assert_allclose(matrix @ vectors, vectors * values, atol=1e-10)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(len(values)), atol=1e-10)
