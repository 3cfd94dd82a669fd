"""Runs commands in a Kubernetes pod, one for each workspace."""

import contextlib
import logging
import os
import socket
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from secrets import token_hex, token_urlsafe
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, Unpack

from .._common.durations import Duration, seconds
from .._common.errors import BackendError, LinkDownError
from .._common.extras import require
from .._common.options import one_of, typed
from .._common.tasks import Tasks
from .._exec.daemon import Daemon, Site, Tuning
from .._exec.limits import Limits, Size
from .._exec.spec import Spec
from .._files.paths import PathArg
from .._sync.link import Transport
from .._sync.websocket import dial
from . import pods
from .daemon import DaemonBackend, Mount, Shared, check_image

if TYPE_CHECKING:
    from .cluster import Cluster

Connect: TypeAlias = Literal["auto", "address", "port-forward"]

log = logging.getLogger("computer_host")

_TEMPLATE_KEYS = {"apiVersion", "kind", "metadata", "spec"}
_DIAL_WAIT = 5.0
_LEFT_FOR_ITS_HOST = timedelta(minutes=5)  # To read why it ended.


class KubernetesBackend(DaemonBackend):
    """A pod made from an `image` that has computerd in it. One that dies is replaced.

    The pod is unprivileged, and so on the shim, unless `mount` is "fuse" or `template` grants
    more. `template` is merged into the pod's manifest, whose container is named "computerd".
    `connect` is by default "address" with a service account and "port-forward" with a kubeconfig.

    It also takes `id`, `network`, `env` and the other options in `Shared`.
    """

    _can_close_network = False

    def __init__(
        self,
        image: str,
        *,
        namespace: str | None = None,
        mount: Mount = "auto",
        connect: Connect = "auto",
        template: Mapping[str, Any] | None = None,
        memory: Size = None,
        cpus: float | None = None,
        start_timeout: Duration = 120,
        idle_timeout: Duration | None = 900,
        kubeconfig: PathArg | None = None,
        context: str | None = None,
        **shared: Unpack[Shared],
    ) -> None:
        if set(typed(template, "template", Mapping | None, "a dict") or ()) - _TEMPLATE_KEYS:
            raise ValueError("template must be a pod's manifest: a dict with `metadata` and `spec`")
        typed(kubeconfig, "kubeconfig", str | bytes | os.PathLike | None, "a path")
        tuning = Tuning(start_timeout=seconds(start_timeout, "start_timeout"))
        place = {
            "image": check_image(image),
            "namespace": typed(namespace, "namespace", str | None, "a string"),
            "connect": one_of(connect, "connect", Connect),
            "template": dict(template or {}),
            "kubeconfig": None if kubeconfig is None else os.fsdecode(kubeconfig),
            "context": typed(context, "context", str | None, "a string"),
            "start_timeout": tuning.start_timeout,
            "idle_timeout": None if idle_timeout is None else seconds(idle_timeout, "idle_timeout"),
        }
        limits = Limits.parse(memory, cpus, None)
        super().__init__(Spec("kubernetes", place, mount, limits=limits), shared, tuning)

    async def _launch(self, spec: Spec, site: Site) -> Daemon:
        require("kr8s", extra="kubernetes", error=BackendError)
        from .cluster import Cluster

        place, name = spec.place, f"computerd-{token_hex(6)}"
        cluster = await Cluster.open(place["namespace"], place["kubeconfig"], place["context"])
        direct = cluster.is_inside if place["connect"] == "auto" else place["connect"] == "address"
        manifest = pods.manifest(
            name, site.workspace_id, place["image"], spec.mount, spec.limits, place["template"]
        )
        return _Pod(cluster, manifest, spec.limits, direct)


class _Pod(Daemon):
    """It is created by the first `connect`, so that a busy cluster is tried again like the rest."""

    def __init__(
        self, cluster: "Cluster", manifest: pods.Json, limits: Limits, direct: bool
    ) -> None:
        self.name: str = manifest["metadata"]["name"]
        self._manifest = manifest
        self._is_created = False
        self._cluster = cluster
        self._limits = limits
        self._direct = direct
        self._secret = token_urlsafe(32)
        self._death: str | None = None
        self._relays = Tasks()

    async def _create(self) -> None:
        """The pod comes first so that it can own the Secret, which then never outlives it."""
        pod = await self._cluster.call("POST", "pods", json=self._manifest)
        if not (pod := pod or await self._cluster.call("GET", f"pods/{self.name}")):
            raise LinkDownError(f"the pod {self.name} was deleted")
        owner = {
            "apiVersion": "v1",
            "kind": "Pod",
            "name": self.name,
            "uid": pod["metadata"]["uid"],
        }
        metadata = {
            "name": self.name,
            "labels": dict([pods.MANAGED_BY]),
            "ownerReferences": [owner],
        }
        secret = {"metadata": metadata, "immutable": True, "stringData": {"secret": self._secret}}
        await self._cluster.call("POST", "secrets", json=secret)
        self._is_created = True
        await _sweep(self._cluster)

    async def connect(self) -> Transport:
        """The status is read first, as a dead pod's address may have passed to another."""
        if not self._is_created:
            await self._create()
        pod = await self._cluster.call("GET", f"pods/{self.name}")
        self._death = pods.why_dead(pod, self._limits) if pod else "was deleted"
        if not pod or self._death:
            raise LinkDownError(f"the pod {self.name} {self._death}")
        address = pod.get("status", {}).get("podIP")
        if "running" not in pods.state(pod) or not address:
            raise LinkDownError(f"the pod {self.name} {pods.why_pending(pod)}")
        url = f"ws://{f'[{address}]' if ':' in address else address}:{pods.PORT}/api"
        if self._direct:
            return await dial(url, self._secret, open_timeout=_DIAL_WAIT)
        ours, theirs = socket.socketpair()
        relay = self._relays.spawn(self._cluster.relay(self.name, pods.PORT, theirs))
        try:
            return await dial(url, self._secret, sock=ours, open_timeout=2 * _DIAL_WAIT)
        except BaseException:
            ours.close()
            if relay.done():
                relay.result()
            raise

    async def exit_report(self) -> str | None:
        return self._death and f"the pod {self.name} {self._death}"

    async def stop(self) -> None:
        await self._relays.cancel()
        try:
            await self._cluster.call("DELETE", f"pods/{self.name}")
        except (BackendError, OSError) as error:
            log.warning("could not delete the pod %s: %s", self.name, error)


async def _sweep(cluster: "Cluster") -> None:
    """Delete the pods that stopped themselves when their hosts crashed."""
    query = {
        "labelSelector": "=".join(pods.MANAGED_BY),
        "fieldSelector": "status.phase!=Running,status.phase!=Pending",
    }
    with contextlib.suppress(BackendError, OSError):
        for pod in (await cluster.call("GET", "pods", params=query) or {}).get("items", ()):
            finished = pods.state(pod).get("terminated", {}).get("finishedAt")
            ended = datetime.fromisoformat(finished or pod["metadata"]["creationTimestamp"])
            if (
                pod["status"]["phase"] == "Succeeded"
                or datetime.now(UTC) - ended > _LEFT_FOR_ITS_HOST
            ):
                await cluster.call("DELETE", f"pods/{pod['metadata']['name']}")
