"""A policy behind a websocket, in openpi's protocol."""

import asyncio
import hmac
import json
import logging
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any

from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import ConnectionClosed
from websockets.http11 import Request, Response

from anyview.calibration.tracker import Tracker
from anyview.errors import AnyviewError
from anyview.runtime.deployment import Deployment
from anyview.runtime.live import LivePolicy
from anyview.runtime.policy import load_policy
from anyview.runtime.settings import LiveSettings
from anyview.runtime.viewer import Viewer
from anyview.serving.settings import ServerSettings
from anyview.serving.wire import HISTORY, PROTOCOL_VERSION, REQUEST_ID, RESET, RULES, pack, unpack

log = logging.getLogger(__name__)

_READ_TO_EXPLAIN = 4  # A request of up to this many times the limit is read, to say which field is too large.
_LAST_REPLIES = 30.0  # Seconds for which a shutdown waits for the requests that it has.


class Server:
    """Answers clients' requests with one policy.

    `run` blocks until `stop`, or on the main thread until SIGINT or SIGTERM. One request is worked on at a time.
    """

    def __init__(self, deployment: Deployment, settings: ServerSettings, viewer: Viewer | None = None) -> None:
        self._station, self._settings, self._viewer = deployment, settings, viewer
        terms = {RULES: json.dumps(deployment.rules.as_dict()), "max_request_bytes": settings.max_bytes}
        self._greeting = pack({"format_version": PROTOCOL_VERSION} | deployment.describe() | terms)
        self._wanted = {*deployment.fields, HISTORY, RESET, REQUEST_ID}
        if set(deployment.rig.tracked) - set(deployment.rig.by_colour) and deployment.rig.robot is not None:
            Tracker(deployment.rig.robot, "")  # Samples the robot's shapes before the first request.
        self._counts = Counter(connections=0, requests=0, errors=0)
        self._clients, self._busy = 0, 0
        self.listening = threading.Event()
        self.url = ""

    def run(self) -> dict[str, Any]:
        # The policy works on a thread of its own, so that health checks and pings are answered meanwhile.
        with ThreadPoolExecutor(1) as self._worker:
            asyncio.run(self._listen())
        return {"url": self.url, **self._counts}

    def stop(self) -> None:
        with suppress(RuntimeError):  # It has stopped already.
            self._loop.call_soon_threadsafe(self._stopping.set)

    async def _listen(self) -> None:
        settings, self._loop, self._stopping = self._settings, asyncio.get_running_loop(), asyncio.Event()
        with suppress(RuntimeError):  # Only the main thread gets signals.
            for number in (signal.SIGINT, signal.SIGTERM):
                self._loop.add_signal_handler(number, self._stopping.set)
        try:
            server = await serve(
                self._talk,
                settings.host,
                settings.port,
                process_request=self._admit,
                origins=None if settings.key else [None],  # Any web page that the user has open can reach loopback.
                compression=None,
                max_size=_READ_TO_EXPLAIN * settings.max_bytes,
                max_queue=1,
                close_timeout=2,
                logger=_quiet(),
            )
        except OSError as error:
            raise AnyviewError(
                f"Cannot listen on {settings.host}:{settings.port}: {error}. Try another --port."
            ) from None
        async with server:
            host, port = next(iter(server.sockets)).getsockname()[:2]
            self.url = f"ws://[{host}]:{port}" if ":" in host else f"ws://{host}:{port}"
            if self._station.rig.fixed and self._station.untracked:
                log.info("The cameras are not tracked, so a bump holds the arm. %s", self._station.untracked)
            log.info("Serving on %s", self.url)
            self.listening.set()
            await self._stopping.wait()
            deadline = time.monotonic() + _LAST_REPLIES
            while self._busy and time.monotonic() < deadline:
                await asyncio.sleep(0.01)

    def _admit(self, connection: ServerConnection, request: Request) -> Response | None:
        if request.path == "/healthz":
            return connection.respond(HTTPStatus.OK, "OK\n")
        expected = f"Api-Key {self._settings.key}".encode()
        offered = ",".join(request.headers.get_all("Authorization")).encode(errors="replace")
        if self._settings.key and not hmac.compare_digest(offered, expected):
            return connection.respond(HTTPStatus.UNAUTHORIZED, "Send the header `Authorization: Api-Key KEY`.\n")
        if self._clients >= self._settings.max_clients:
            return connection.respond(HTTPStatus.SERVICE_UNAVAILABLE, "The server is full. Raise --max-clients.\n")
        return None

    async def _talk(self, connection: ServerConnection) -> None:
        self._clients += 1
        self._counts["connections"] += 1
        try:
            policy, number = LivePolicy(self._station), self._counts["connections"]
            with suppress(ConnectionClosed):
                await connection.send(self._greeting)
                async for request in connection:
                    if self._stopping.is_set():
                        await connection.wait_closed()
                        break
                    self._busy += 1
                    try:
                        job = partial(self._answer, policy, number, request, time.monotonic())
                        reply = await self._loop.run_in_executor(self._worker, job)
                        await connection.send(reply)
                    finally:
                        self._busy -= 1
        finally:
            self._clients -= 1

    def _answer(self, policy: LivePolicy, client: int, request: bytes | str, came: float) -> bytes | str:
        """Text is an error. The connection stays open after one, since its camera's pose would be lost with it."""
        self._counts["requests"] += 1
        try:
            return self._reply(policy, client, request, came)
        except AnyviewError as error:
            text = str(error)
        except Exception as error:
            log.exception("Client %d's request failed.", client)
            text = f"The server failed on this request, with {type(error).__name__}. Its log has the rest."
        self._counts["errors"] += 1
        return text

    def _reply(self, policy: LivePolicy, client: int, request: bytes | str, came: float) -> bytes:
        start = time.perf_counter()
        if isinstance(request, str):
            raise AnyviewError("The message is text. Send one msgpack map in a binary frame, as openpi's client does.")
        message = unpack(request, self._wanted, self._settings.max_bytes)
        for key, kinds, words in [
            (HISTORY, list, "a list of earlier observations"),
            (RESET, bool, "true or false"),
            (REQUEST_ID, int | str, "a whole number or text"),
        ]:
            if key in message and not isinstance(message[key], kinds):
                raise AnyviewError(f"The field {key!r} must be {words}.")
        before = policy.status["mode"]
        actions = policy.plan([*message.get(HISTORY, []), message], message.get(RESET, False), came)
        status = policy.status
        if (status["moved"] and self._station.rig.tracked) or status["mode"] != before:
            moved = "a camera moved; " * status["moved"]
            log.info("Client %d: %s%s. %s", client, moved, status["mode"], status["reason"] or "")
        if self._viewer is not None:
            self._viewer.show(policy.seen, f"client {client}", status["mode"])
        timing = {"infer_ms": 1000 * (time.perf_counter() - start)}
        return pack({"actions": actions, **status, REQUEST_ID: message.get(REQUEST_ID), "server_timing": timing})


def serve_checkpoint(
    checkpoint: str | Path,
    server: ServerSettings,
    settings: LiveSettings,
    device: str | None = None,
    rerun: Path | None = None,
) -> dict[str, Any]:
    """Load a checkpoint, and serve it until the server is stopped. `rerun` is a new .rrd file, or `viewer`."""
    file = None if rerun == Path("viewer") else rerun
    if file is not None and (file.suffix != ".rrd" or file.exists() or not file.parent.is_dir()):
        raise AnyviewError(f"--rerun {file} must be `viewer`, or a new .rrd file in a folder that exists.")
    deployment = Deployment(load_policy(checkpoint, device), settings)
    with nullcontext() if rerun is None else Viewer(file, deployment.rig.robot) as viewer:
        return Server(deployment, server, viewer).run()


def _quiet() -> logging.Logger:
    """websockets logs a traceback for each connection that is dropped or is not a websocket's."""
    logger = log.getChild("sockets")
    logger.setLevel(logging.CRITICAL)
    return logger
