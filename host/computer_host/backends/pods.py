"""A workspace's pod as data: its manifest, and what its status means."""

import copy
import re
from collections.abc import Mapping
from typing import Any, TypeAlias

from .._common.root import ROOT_PATH
from .._exec.limits import Limits
from .daemon import NO_COMPUTERD

Json: TypeAlias = dict[str, Any]

PORT = 7420  # Commands share the pod's network, and their servers like 8080.
CONTAINER = "computerd"
MANAGED_BY = ("app.kubernetes.io/managed-by", "computerd")

_HOST_TIMEOUT = 600  # Seconds for which a pod outlives a host that crashed.
_NO_IMAGE = ("ErrImageNeverPull", "InvalidImageName")
_PULL_FAILED = ("ErrImagePull", "ImagePullBackOff")
# The kubelet tries a pull again, which cures a rate limit or an outage, but not these answers.
_REGISTRY_REFUSED = re.compile(
    r": not found|manifest unknown|access denied|unauthorized|403 Forbidden|no match for platform",
    re.IGNORECASE,
)


def manifest(
    name: str, workspace: str, image: str, mount: str, limits: Limits, template: Mapping[str, Any]
) -> Json:
    """The pod takes its secret from a Secret of the same name."""
    resources = {"memory": limits.memory, "cpu": limits.cpus}
    variables = {
        "PORT": str(PORT),
        "FUSE_MOUNT": mount,
        "MOUNT_POINT": ROOT_PATH,
        "COMPUTER_HOST_TIMEOUT": str(_HOST_TIMEOUT),
    }
    secret = {"secretKeyRef": {"name": name, "key": "secret"}}
    unprivileged = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["NET_RAW"]}}
    container = {
        "name": CONTAINER,
        "image": image,
        "command": ["computerd"],
        "ports": [{"name": "computerd", "containerPort": PORT}],
        "env": [
            *({"name": key, "value": value} for key, value in variables.items()),
            {"name": "RPC_CLIENT_SECRET", "valueFrom": secret},
        ],
        "resources": {"limits": {key: str(value) for key, value in resources.items() if value}},
        "securityContext": {"privileged": True} if mount == "fuse" else unprivileged,
        "volumeMounts": [
            {"name": "workspace", "mountPath": ROOT_PATH},
            {"name": "cache", "mountPath": "/var/tmp"},
        ],
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    spec = {
        "containers": [container],
        "volumes": [{"name": "workspace", "emptyDir": {}}, {"name": "cache", "emptyDir": {}}],
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
    }
    labels = {MANAGED_BY[0]: MANAGED_BY[1], "computerd/workspace": workspace}
    fixed = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": labels},
        "spec": {"restartPolicy": "Never"},  # The host replaces it, and tells its caller.
    }
    pod: Json = _merge(_merge({"spec": spec}, template), fixed)
    return pod


def _merge(base: Any, patch: Any) -> Any:
    """Mappings merge by key, and None removes one. Lists of named items merge by name."""
    if isinstance(base, Mapping) and isinstance(patch, Mapping):
        merged = {**base, **{key: _merge(base.get(key), value) for key, value in patch.items()}}
        return {key: value for key, value in merged.items() if value is not None}
    for key in "mountPath", "name":  # One volume may be mounted in many places.
        if _all_have(key, base) and _all_have(key, patch):
            by_key = [{item[key]: item for item in each} for each in (base, patch)]
            return list(_merge(*by_key).values())
    return copy.deepcopy(patch)


def _all_have(key: str, items: Any) -> bool:
    return isinstance(items, list) and all(isinstance(i, Mapping) and key in i for i in items)


def state(pod: Json) -> Json:
    """The daemon's container's state: one of "waiting", "running" and "terminated", or none."""
    statuses = pod.get("status", {}).get("containerStatuses", ())
    return next((each.get("state", {}) for each in statuses if each["name"] == CONTAINER), {})


def why_pending(pod: Json) -> str:
    for condition in pod.get("status", {}).get("conditions", ()):
        if condition["type"] == "PodScheduled" and condition["status"] == "False":
            return f"cannot be scheduled: {condition.get('message', condition.get('reason'))}"
    waiting = state(pod).get("waiting", {})
    if waiting.get("reason") in _PULL_FAILED:
        return f"cannot get its image: {_reason(waiting)}"
    return f"is not running: {_reason(waiting) or 'it is pending'}"


def why_dead(pod: Json, limits: Limits) -> str | None:
    """None if it is running, or may yet."""
    status, current = pod.get("status", {}), state(pod)
    reason = (waiting := current.get("waiting", {})).get("reason")
    if reason in _NO_IMAGE or (
        reason in _PULL_FAILED and _REGISTRY_REFUSED.search(_reason(waiting))
    ):
        return f"cannot get its image: {_reason(waiting)}"
    if status.get("phase") == "Failed" and status.get("reason"):  # Evicted, or never admitted.
        return f"failed: {_reason(status)}"
    if not (end := current.get("terminated")):
        return _why_never_started(status) if status.get("phase") == "Failed" else None
    if end.get("reason") == "OOMKilled":
        return f"was killed: {limits.out_of_memory()}"
    if end.get("reason") == "StartError":
        return f"could not start. {NO_COMPUTERD}. The node said: {end.get('message')}"
    how = (
        "was deleted"
        if pod["metadata"].get("deletionTimestamp")
        else f"exited with {end['exitCode']}"
    )
    return how + (f". Its last log lines:\n{end['message'].rstrip()}" if end.get("message") else "")


def _why_never_started(status: Json) -> str:
    for each in status.get("initContainerStatuses", ()):
        if code := each.get("state", {}).get("terminated", {}).get("exitCode"):
            return f"failed: its init container {each['name']} exited with {code}"
    return "failed before computerd started"


def _reason(status: Json) -> str:
    return ": ".join(filter(None, (status.get("reason"), status.get("message"))))
