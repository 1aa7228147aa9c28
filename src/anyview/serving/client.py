"""A client of `anyview serve`, for where openpi's own cannot be installed. It loads neither torch nor LeRobot."""

from collections.abc import Sequence
from contextlib import ExitStack
from copy import deepcopy
from typing import Any, Self

import numpy as np
from websockets.exceptions import WebSocketException
from websockets.sync.client import connect

from anyview.control.chunks import Chunked, Observation, as_history
from anyview.errors import AnyviewError
from anyview.serving.wire import HISTORY, RESET, pack, unpack


class RemotePolicy(Chunked):
    """It is called like a loaded policy. `metadata` is the server's first message, and `status` its latest reply."""

    def __init__(self, url: str = "ws://127.0.0.1:8000", api_key: str | None = None, timeout: float = 60.0) -> None:
        self._url, self._timeout, self._open = url, timeout, ExitStack()
        headers = {"Authorization": f"Api-Key {api_key}"} if api_key else None
        try:
            socket = connect(url, compression=None, additional_headers=headers, proxy=None)
            self._socket = self._open.enter_context(socket)
        except (OSError, WebSocketException) as error:
            raise AnyviewError(
                f"Cannot connect to {url}: {error}. Is `anyview serve` running, with this key?"
            ) from None
        self.metadata = self._exchange(None)
        self.status: dict[str, Any] = {}
        self._fresh = True
        super().__init__(self.metadata["history"])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._open.close()

    def reset(self) -> None:
        super().reset()
        self._fresh = True

    def plan(self, observation: Observation | Sequence[Observation]) -> np.ndarray:
        *earlier, latest = map(self._wanted, as_history(observation))
        self.status = self._exchange(latest | {HISTORY: earlier, RESET: self._fresh})
        self._fresh = False
        return self.status.pop("actions").copy()

    def _wanted(self, observation: Observation) -> dict[str, Any]:
        return {key: observation[key] for key in self.metadata["observation"] if key in observation}

    def _copy(self, observation: Observation) -> dict[str, Any]:
        return deepcopy(self._wanted(observation))

    def _exchange(self, request: dict[str, Any] | None) -> dict[str, Any]:
        try:
            if request is not None:
                self._socket.send(pack(request))
            reply = self._socket.recv(self._timeout)
        except (TimeoutError, WebSocketException) as error:
            self.close()  # A late reply would be taken for that of the next request.
            raise AnyviewError(f"There is no reply from {self._url}: {error}. Connect again.") from None
        if isinstance(reply, str):
            raise AnyviewError(reply)
        return unpack(reply)
