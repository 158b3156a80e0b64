import pytest
import scipy.linalg  # noqa: F401 (only libraries that are loaded can be limited)
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="module")
def one_blas_thread():
    """On a busy machine, BLAS threads that wait for each other make small fits ten times slower."""
    with threadpool_limits(1):
        yield
