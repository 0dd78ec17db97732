"""Replays a function's many small launches as one CUDA graph."""

import gc
import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

log = logging.getLogger("ptt_dist")


class Replayed:
    """See `Kernels.replayed`. The first call runs as it is, which loads its kernels."""

    def __init__(self, function: Callable[[Tensor], Any]) -> None:
        self._function, self._calls = function, 0
        self._graph: torch.cuda.CUDAGraph | None = None

    def _capture(self, argument: Tensor) -> torch.cuda.CUDAGraph:
        self._argument, graph = torch.empty_like(argument), torch.cuda.CUDAGraph()
        gc.collect()  # An old graph must not be destroyed during the capture.
        # A stream of its own has its own cuBLAS workspace, which dies with no other graph.
        # NCCL's thread goes on using the device meanwhile.
        with (
            torch.cuda.stream(stream := torch.cuda.Stream()),  # Left even if the capture fails.
            torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"),
        ):
            self._result = self._function(self._argument)
        return graph

    def __call__(self, argument: Tensor) -> Any:
        self._calls += 1
        if self._calls == 2:
            try:
                self._graph = self._capture(argument)
            except RuntimeError as error:
                log.warning("A CUDA graph could not be captured, so updates are slower: %s", error)
        if self._graph is None:
            return self._function(argument)
        self._argument.copy_(argument)
        self._graph.replay()
        return self._result
