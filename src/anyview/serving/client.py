"""A client of `anyview serve`, for where openpi's own cannot be installed. It loads neither torch nor LeRobot."""

import json
from contextlib import ExitStack
from typing import Any, Self

import numpy as np
from websockets.exceptions import WebSocketException
from websockets.sync.client import connect

from anyview.episode.observation import Field, conform
from anyview.errors import AnyviewError
from anyview.runtime.chunks import Observation
from anyview.runtime.safety.guard import Rules
from anyview.runtime.safety.guarded import Guarded
from anyview.serving.wire import HISTORY, RESET, RULES, pack, unpack


class RemotePolicy(Guarded):
    """A policy that runs on a server.

    It is called like a loaded policy, and runs the safety layer here, by the server's rules.

    `metadata` is the server's first message, and `status` its latest reply.

    Args:
        url: The server's address.
        api_key: The key that the server asks for, if any.
        timeout: Seconds to wait for a reply.
    """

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
        if RULES not in self.metadata:
            self.close()
            raise AnyviewError(f"{url} sends no safety rules. It must be `anyview serve`, of this version or later.")
        self._fields = {key: Field.from_description(x) for key, x in self.metadata["observation"].items()}
        self._reply: dict[str, Any] = {}
        self._fresh = True
        rules = Rules.from_dict(json.loads(self.metadata[RULES]))
        super().__init__(rules, self.metadata["history"], self.metadata["action"]["shape"][0])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._open.close()

    def reset(self) -> None:
        super().reset()
        self._fresh = True

    def _propose(self, history: list[dict[str, Any]]) -> np.ndarray:
        self._reply = self._exchange(history[-1] | {HISTORY: history[:-1], RESET: self._fresh})
        self._fresh = False
        return self._reply.pop("actions")

    def _planner_status(self) -> dict[str, Any]:
        return self._reply

    def _copy(self, observation: Observation) -> dict[str, Any]:
        return conform(observation, self._fields)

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
