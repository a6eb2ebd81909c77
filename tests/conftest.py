import os
from importlib.metadata import version

import pytest

# Two workers share two cores, so a library's own threads would only spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# XLA's compiler takes most of the suite's time. Its flags change between releases, and an unknown one aborts.
if version("jax").startswith("0.10."):
    os.environ.setdefault(
        "XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false --xla_backend_optimization_level=0"
    )

pytest.register_assert_rewrite("checker")

import checker  # noqa: E402


@pytest.fixture(params=checker.BACKENDS)
def backend(request):
    """Each backend that records."""
    return checker.make_backend(request.param)
