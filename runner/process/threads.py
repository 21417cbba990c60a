"""The libraries' settings that decide in which order sums are taken, changed for a moment."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from threadpoolctl import ThreadpoolController

from runner.process.generators import imported_torch


class Threads:
    """The thread pools of torch, and of the BLAS libraries that are loaded when it is built."""

    def __init__(self) -> None:
        self.blas = ThreadpoolController().select(user_api="blas")

    @contextmanager
    def limited_to(self, count: int, blas_count: int | None = None) -> Iterator[None]:
        with self.blas.limit(limits=blas_count or count), repeatable_torch(count):
            yield


@contextmanager
def repeatable_torch(threads: int) -> Iterator[None]:
    """Inside, torch adds up in one order: on that many threads, and with no choice for cuDNN."""
    if not (torch := imported_torch()):
        yield
        return
    cudnn = torch.backends.cudnn
    users_count, users_choices = torch.get_num_threads(), (cudnn.deterministic, cudnn.benchmark)
    torch.set_num_threads(threads)
    cudnn.deterministic, cudnn.benchmark = True, False
    try:
        yield
    finally:
        torch.set_num_threads(users_count)
        cudnn.deterministic, cudnn.benchmark = users_choices
