"""An objective that is a sum over shards of data, which stay on Dask's workers."""

try:
    import dask.array  # noqa: F401
    import distributed  # noqa: F401
except ImportError as error:
    raise ImportError(
        f"diffiface.dask needs dask and distributed, which cannot be imported ({error}). "
        "Install them with: pip install 'dask[array,distributed]'"
    ) from error

from .shards import LostShardError
from .summing import objective

__all__ = ["LostShardError", "objective"]
