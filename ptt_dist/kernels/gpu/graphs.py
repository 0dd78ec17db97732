"""Replays a function's many small launches as one CUDA graph."""

import gc
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


class Replayed:
    """See `Kernels.replayed`. The first call runs as it is, which loads its kernels."""

    def __init__(self, function: Callable[[Tensor], Any]) -> None:
        self._function, self._called = function, False
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, argument: Tensor) -> Any:
        if not self._called:
            self._called = True
            return self._function(argument)
        if self._graph is None:
            self._argument, self._graph = torch.empty_like(argument), torch.cuda.CUDAGraph()
            gc.collect()  # An old graph must not be destroyed during the capture.
            # A stream of its own has its own cuBLAS workspace, which dies with no other graph.
            # NCCL's thread goes on using the device meanwhile.
            stream = torch.cuda.Stream()
            with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
                self._result = self._function(self._argument)
        self._argument.copy_(argument)
        self._graph.replay()
        return self._result
