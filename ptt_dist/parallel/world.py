"""All communication between ranks. One process is a world of size 1 and runs the same calls.

NCCL's rules hold here on gloo too, so that what passes on CPUs is legal on GPUs: contiguous tensors
on the rank's device, of types that NCCL has; sums only; no tags; every receive names its source;
and sends and receives go in one batch. Every wait ends at the process group's timeout.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray
from torch import Tensor

from ptt_dist.errors import PttError, RankFailure
from ptt_dist.parallel.meter import Meter
from ptt_dist.parallel.stop import StopRequest

T = TypeVar("T")
Message = tuple[int, Tensor]  # The peer's rank, and what is sent or received.
NCCL_TYPES = (torch.uint8, torch.int8, torch.int32, torch.int64, torch.float32, torch.float64)


@contextmanager
def contact(rank: int) -> Iterator[None]:
    """Explain the errors of torch.distributed, which are all RuntimeErrors."""
    try:
        yield
    except RuntimeError as error:
        detail = str(error).strip().partition("\n")[0][:300]
        raise RankFailure(
            f"Rank {rank} lost contact with another rank, which died or did not answer in time "
            f"({detail}). The same command resumes from the last checkpoint; if the ranks were "
            "only slow, add --set timeout=SECONDS."
        ) from None


class World:
    def __init__(
        self,
        rank: int = 0,
        size: int = 1,
        device: torch.device | None = None,
        stop: StopRequest | None = None,
    ) -> None:
        self.rank, self.size, self.device = rank, size, device or torch.device("cpu")
        self.stop = stop or StopRequest()
        self.stopping = False  # Agreed by all ranks, in `combine`.
        self.meter = Meter()
        self._trouble: PttError | None = None

    @property
    def is_root(self) -> bool:
        return self.rank == 0

    @property
    def overlaps(self) -> bool:
        """Whether messages travel while work goes on. A processor has no idle engine for that."""
        return self.device.type == "cuda" and self.size > 1

    def _legal(self, tensor: Tensor, sent: bool = True) -> Tensor:
        if tensor.dtype not in NCCL_TYPES:
            raise TypeError(f"NCCL has no {tensor.dtype}")
        if not tensor.is_contiguous():
            raise ValueError("NCCL sends contiguous tensors only")
        if tensor.device != self.device:
            raise ValueError(f"NCCL sends from {self.device}, not from {tensor.device}")
        if sent and self.size > 1:
            self.meter.counts["bytes_sent"] += tensor.nbytes
        return tensor

    @contextmanager
    def _talking(self, section: str = "waiting") -> Iterator[None]:
        with self.meter.section(section), contact(self.rank):
            yield

    def broadcast(self, tensor: Tensor) -> None:
        """Overwrite `tensor` with rank 0's."""
        self._legal(tensor, self.is_root)
        if self.size > 1:
            with self._talking("broadcast"):
                dist.broadcast(tensor, 0)

    def add_up(self, tensor: Tensor) -> None:
        """Overwrite `tensor` with its sum over the ranks.

        The sum must be exact to be the same on any layout: of integers, or of one number and zeros.
        """
        self._legal(tensor)
        if self.size > 1:
            with self._talking():
                dist.all_reduce(tensor)

    @contextmanager
    def adding_up_on_root(self, integers: Tensor) -> Iterator[None]:
        """Sum `integers` into rank 0's while the body runs. The other ranks' become undefined."""
        self._legal(integers, self.overlaps and not self.is_root)
        if not self.overlaps:
            yield
            self._add_up_a_tree(integers)
            return
        with self._talking():
            transfer = dist.reduce(integers, 0, async_op=True)
        yield
        with self._talking():
            transfer.wait()

    def _add_up_a_tree(self, integers: Tensor) -> None:
        """In log₂(size) steps. On two ranks this takes a third of the time of gloo's reduce."""
        distance = 1
        while distance < self.size and not self.rank & distance:
            if self.rank + distance < self.size:
                arrived = torch.empty_like(integers)
                self.exchange([], [(self.rank + distance, arrived)])
                integers += arrived
            distance *= 2
        if self.rank:
            self.exchange([(self.rank - distance, integers)], [])

    def exchange(self, sends: Sequence[Message], receives: Sequence[Message]) -> None:
        """Point-to-point messages. Between two ranks they are matched by their order."""
        for peer, _ in (*sends, *receives):
            if peer == self.rank or not 0 <= peer < self.size:
                raise ValueError(f"rank {self.rank} of {self.size} has no peer {peer}")
        batch = [dist.P2POp(dist.isend, self._legal(tensor), peer) for peer, tensor in sends]
        batch += [dist.P2POp(dist.irecv, self._legal(t, False), peer) for peer, t in receives]
        if batch:
            with self._talking():
                for transfer in dist.batch_isend_irecv(batch):
                    transfer.wait()

    def combine(self, values: Tensor | None = None) -> NDArray[np.float64]:
        """`add_up` for float64 values that decisions depend on, brought to the host.

        The ranks also agree here on `stopping`, and all raise any rank's deferred error.
        """
        values = (
            torch.zeros(0, dtype=torch.float64, device=self.device) if values is None else values
        )
        troubled, stopping = bool(self._trouble), bool(self.stop.reason)
        message = values.flatten().double()
        if self.size > 1:
            message = torch.cat([message, message.new_zeros(2)])
            for place, flag in ((-2, troubled), (-1, stopping)):
                if flag:
                    message[place].fill_(1)
            self.add_up(message)
        self.meter.counts["host_syncs"] += 1
        # Alone, a rank waits only for its own device, which belongs to the work that it asked for.
        with self.meter.section("waiting") if self.size > 1 else nullcontext():
            totals = message.to("cpu", copy=True).numpy()
        if self.size > 1:
            totals, (troubled, stopping) = totals[:-2], (totals[-2:] > 0).tolist()
        self.stopping |= stopping
        if troubled:
            errors, self._trouble = self.gather_objects(self._trouble), None
            raise next(error for error in errors if error)
        return totals.reshape(values.shape)

    @contextmanager
    def deferring_errors(self) -> Iterator[None]:
        """Keep this rank in step after a failure that only it sees, until the next `combine`."""
        try:
            yield
        except PttError as error:
            self._trouble = self._trouble or error

    def gather_objects(self, item: T) -> list[T]:
        items: list[Any] = [item] * self.size
        if self.size > 1:
            with self._talking():
                dist.all_gather_object(items, item)
        return items

    def on_all(self, task: Callable[[], T]) -> T:
        """Run `task` on every rank. If it fails on any, all raise the same error."""
        with self.deferring_errors():
            result = task()
        self.combine()
        return result

    def on_root(self, task: Callable[[], T]) -> T:
        """Run `task` on rank 0. All ranks get its result, which must be small, or its error."""
        result: Any = self.on_all(task if self.is_root else lambda: None)
        shared: T = self.gather_objects(result)[0]
        return shared
