"""Binds the port, readies the run behind it, and answers until it is stopped."""

import logging
import socket
import threading

import uvicorn

from p5_jax.errors import P5Error
from p5_jax.server.app import App
from p5_jax.server.guards import is_loopback
from p5_jax.server.metrics import Metrics
from p5_jax.server.service import Service, Sources

_log = logging.getLogger(__name__)
_LEAST_TOKEN = 16  # characters
_BACKLOG = 2048
_IDLE_SECONDS = 75  # longer than a load balancer keeps a connection, so that it closes first
_FINISHING_SECONDS = 20


class Server:
    """A `port` of 0 takes a free one, which `url` then has. A `watch` of 0 leaves swaps to /reload."""

    def __init__(
        self, sources: Sources, host: str, port: int, token: str | None, batch: int, queue: int, watch: float
    ) -> None:
        if token is None and not is_loopback(host):
            raise P5Error(
                f"Other machines could reach {host!r}, so it needs a token. Set P5_TOKEN or --token-file."
            )
        if token is not None and not (len(token) >= _LEAST_TOKEN and token.isascii() and token.isprintable()):
            raise P5Error(
                f"A token needs {_LEAST_TOKEN} or more ASCII characters. `openssl rand -hex 24` makes one."
            )
        self._metrics, self._watch, self._stopping = Metrics(), watch, threading.Event()
        self._service = Service(sources, self._metrics)
        self._socket = _listening(host, port)
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self._socket.getsockname()[1]}"
        config = uvicorn.Config(
            App(self._service, self._metrics, token, batch, queue).starlette,
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            backlog=_BACKLOG,
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_graceful_shutdown=_FINISHING_SECONDS,
        )
        self._uvicorn = uvicorn.Server(config)
        self._failure: Exception | None = None

    def run(self) -> None:
        """Until `stop`, Ctrl-C or SIGTERM. Requests that have come are answered first."""
        _log.info(f"Compiling. {self.url}/health answers 503 until that is done.")
        with self._metrics, self._socket:
            threading.Thread(target=self._keep_current, name="p5-swaps", daemon=True).start()
            try:
                self._uvicorn.run([self._socket])
            finally:
                self._stopping.set()
        if self._failure:
            raise self._failure

    def stop(self) -> None:
        self._uvicorn.should_exit = True

    def _keep_current(self) -> None:
        try:
            self._service.start()
        except Exception as error:
            self._failure = error
            return self.stop()
        _log.info(f"Serving {self._service.description}, at {self.url}")
        if self._watch:
            self._service.watch(self._watch, self._stopping)


def _listening(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        made = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise P5Error(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Change --host or --port."
        ) from None
    made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a body waits for its headers' receipt
    return made
