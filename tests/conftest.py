import gc
import os
from importlib.metadata import version

import pytest

import optional

# Two workers share two cores, so a library's own threads would only spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# XLA's compiler takes most of the suite's time. Its flags change between releases, and an unknown one aborts.
if "jax" not in optional.ABSENT and version("jax").startswith("0.10."):
    os.environ.setdefault(
        "XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false --xla_backend_optimization_level=0"
    )

pytest.register_assert_rewrite("checker", "solved")

import checker  # noqa: E402


def pytest_collection_finish():
    """Spare each garbage collection the libraries and the thousands of tests, which are never freed."""
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def _skip_without_library():
    try:
        return (yield)
    except Exception as error:
        if library := optional.absent_library_behind(error):
            pytest.skip(f"{library} is not installed")
        raise


pytest_runtest_setup = pytest_runtest_call = _skip_without_library


@pytest.fixture(params=checker.BACKENDS)
def backend(request):
    """Each backend that records."""
    return checker.make_backend(request.param)
