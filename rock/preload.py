"""`dask worker --preload rock.preload` starts a rock worker wherever Dask can start a worker."""

from typing import Any

from tasks.cluster.worker import join


async def dask_setup(worker: Any) -> None:
    await join(worker)
