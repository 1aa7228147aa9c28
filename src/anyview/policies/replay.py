"""CUDA graphs: a function's kernels are recorded once, and then run with a single launch."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_MOST_GRAPHS = 16


class Replays:
    """One function's graphs, by the shapes of its inputs. The latest are kept, and they share their working memory."""

    def __init__(self) -> None:
        self._graphs: dict[object, _Graph] = {}

    def run(self, function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        """Call a function of tensors, on a GPU by its graph.

        It may read nothing else that changes but weights, and never waits for a value from the GPU.
        """
        if not inputs[0].is_cuda:
            return function(*inputs)
        casts = torch.get_autocast_dtype("cuda"), torch.is_autocast_enabled("cuda")
        key = casts, *((x.shape, x.dtype) for x in inputs)
        with torch.inference_mode(), torch.cuda.device(inputs[0].device):
            if (graph := self._graphs.pop(key, None)) is None:
                with torch.autocast("cuda", *casts, cache_enabled=False):  # A cached cast would not outlive its block.
                    graph = _Graph(function, inputs, next(iter(self._graphs.values()), None))
            self._graphs = dict([*self._graphs.items(), (key, graph)][-_MOST_GRAPHS:])
            for own, x in zip(graph.inputs, inputs, strict=True):
                own.copy_(x)
            graph.kernels.replay()
        return graph.output.clone()


class _Constants(TorchFunctionMode):
    """Makes each `torch.tensor` once. LeRobot calls it at every step, and a graph cannot hold its copy to the GPU."""

    def __init__(self) -> None:
        super().__init__()
        self._made: dict[str, Tensor] = {}

    def __torch_function__(
        self, func: Any, types: Collection[type], args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is not torch.tensor or torch.is_tensor(args[0]):
            return func(*args, **kwargs or {})
        if (key := repr((args, kwargs))) not in self._made:
            self._made[key] = func(*args, **kwargs or {})
        return self._made[key].clone()


class _Graph:
    def __init__(self, function: Callable[..., Tensor], inputs: Sequence[Tensor], sibling: "_Graph | None") -> None:
        self.inputs, self.constants, self.kernels = [x.clone() for x in inputs], _Constants(), torch.cuda.CUDAGraph()
        self.stream: torch.cuda.Stream = torch.cuda.Stream() if sibling is None else sibling.stream
        self.stream.wait_stream(torch.cuda.current_stream())
        with self.constants, torch.cuda.stream(self.stream):
            function(*self.inputs)  # Whatever is made at first use must not be made in the graph.
        pool = None if sibling is None else sibling.kernels.pool()
        with torch.cuda.graph(self.kernels, pool, self.stream, capture_error_mode="thread_local"), self.constants:
            self.output = function(*self.inputs)
