import pytest

pytest.register_assert_rewrite("checker")

import checker  # noqa: E402


@pytest.fixture(params=checker.BACKENDS)
def backend(request):
    """Each backend that records."""
    return checker.make_backend(request.param)
