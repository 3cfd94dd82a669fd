"""The few calls that are made to Kubernetes, in one namespace, through kr8s."""

import asyncio
import contextlib
import logging
import os
import socket
from pathlib import Path
from typing import Any, Self

import httpx
import kr8s
import kr8s.asyncio

from .._common.errors import BackendError, LinkDownError
from .._common.tasks import running
from .pods import Json

log = logging.getLogger("computer_host")

_ANSWER_WAIT = 20.0
_BLOCK = 256 << 10
_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class Cluster:
    """A call raises an OSError if trying again may help, and a BackendError if it cannot."""

    def __init__(self, api: Any, namespace: str | None) -> None:
        self.is_inside = not api.auth.active_context  # It is reached as this pod's account.
        self.namespace = namespace or _usual_namespace(api.auth)
        self._api = api

    @classmethod
    async def open(cls, namespace: str | None, kubeconfig: str | None, context: str | None) -> Self:
        if kubeconfig and not os.path.exists(os.path.expanduser(kubeconfig)):
            # kr8s would pass over it.
            raise BackendError(f"there is no kubeconfig at {kubeconfig}")
        # Given no setting at all, kr8s hands back any client that is open, whatever its cluster.
        account = "" if kubeconfig or context else str(_SERVICE_ACCOUNT)
        try:
            async with asyncio.timeout(_ANSWER_WAIT):
                api = await kr8s.asyncio.api(
                    kubeconfig=kubeconfig, context=context, serviceaccount=account
                )
            return cls(api, namespace)
        except Exception as error:  # A kubeconfig can be wrong in many ways, each with its own.
            raise BackendError(
                f"could not reach a Kubernetes cluster ({str(error) or 'no answer'}): "
                "check the kubeconfig, or the service account"
            ) from error

    async def call(self, method: str, path: str, **options: Any) -> Json | None:
        """None if what was to be read or deleted is not there, or what was to be created is."""
        try:
            async with self._api.call_api(
                method,
                namespace=self.namespace,
                url=path,
                timeout=_ANSWER_WAIT,
                **options,
            ) as response:
                answer: Json = response.json()
                return answer
        except kr8s.ServerError as error:
            status = error.response.status_code if error.response else 500
            if status == 404 and method != "POST":
                return None
            if status == 409 and "already exists" in str(error):
                return None
            if status in (409, 429) or status >= 500:
                raise LinkDownError(f"Kubernetes answered {status}{_why(error)}") from error
            raise BackendError(f"Kubernetes refused to {method} {path}: {error}") from None
        except (httpx.TransportError, kr8s.APITimeoutError) as error:
            raise LinkDownError(f"Kubernetes does not answer: {error}") from error

    async def relay(self, pod: str, port: int, ours: socket.socket) -> None:
        """Join a socket to a pod's port until either closes. It opens no port on this machine."""
        reader, writer = await asyncio.open_connection(sock=ours, limit=_BLOCK)

        async def send(tunnel: Any) -> None:
            while data := await reader.read(_BLOCK):
                await tunnel.send_bytes(b"\0" + data)

        async def receive(tunnel: Any) -> None:
            opened: set[int] = set()  # Channel 0 is data and 1 errors. Each starts with the port.
            while (frame := await tunnel.receive_bytes())[0] == 0 or frame[0] not in opened:
                if frame[0] in opened:
                    writer.write(frame[1:])
                    await writer.drain()
                opened.add(frame[0])

        try:
            opening = self._api.open_websocket(
                namespace=self.namespace,
                url=f"pods/{pod}/portforward",
                params={"ports": str(port)},
                keepalive_ping_interval_seconds=None,  # The link has pings of its own.
            )
            async with opening as tunnel, running(send(tunnel), receive(tunnel)) as tasks:
                await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        except Exception as error:
            log.info("the port-forward to %s ended: %r", pod, error)
            with contextlib.suppress(AttributeError):
                if error.response.status_code in (401, 403):  # type: ignore[attr-defined]
                    raise BackendError(
                        "Kubernetes refused a port-forward: allow `get` and `create` on "
                        "pods/portforward, or use connect='address'"
                    ) from None
        finally:
            writer.close()


def _usual_namespace(auth: Any) -> str:
    """kr8s overlooks a service account's, and that of any context but the current one."""
    if not auth.active_context:
        return (_SERVICE_ACCOUNT / "namespace").read_text().strip()
    return auth.kubeconfig.get_context(auth.active_context).get("namespace") or "default"


def _why(error: kr8s.ServerError) -> str:
    with contextlib.suppress(ValueError, LookupError, TypeError):  # A proxy may have answered.
        if error.response:
            return f": {error.response.json()['message']}"
    return ""
