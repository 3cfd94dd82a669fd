"""Why a sandbox did not start or has ended, and what fixes that."""

import importlib.util
import os
import re
import shlex
from collections.abc import Iterable

_PROFILE = """\
sudo tee /etc/apparmor.d/bwrap <<'END'
abi <abi/4.0>,
include <tunables/global>
profile bwrap "{program}" flags=(unconfined) {{
  userns,
}}
END
sudo apparmor_parser --replace /etc/apparmor.d/bwrap"""
_CONTAINER_OPTIONS = (
    "start this container with `--security-opt seccomp=unconfined --security-opt "
    "apparmor=unconfined --security-opt systempaths=unconfined` (for Podman, `unmask=ALL` in place "
    "of the last). That weakens the container's own isolation; or else run commands in another "
    "container, with ContainerBackend, KubernetesBackend or RemoteBackend"
)
_CONTAINER_MARKS = ("/.dockerenv", "/run/.containerenv", "/var/run/secrets/kubernetes.io")
MAY_NOT_MOUNT = (
    "on Ubuntu, the profile bwrap-userns-restrict forbids mounts: do without, or "
    "`sudo aa-disable` that profile and run `computer doctor` for another"
)


def without_fuse() -> tuple[str, str]:
    """Why a sandbox could not mount FUSE, and the fix."""
    if not os.path.exists("/dev/fuse"):
        return "there is no /dev/fuse", "sudo modprobe fuse, or give a container --device /dev/fuse"
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        return "you may not open /dev/fuse", "sudo chmod 666 /dev/fuse, which is its usual mode"
    if importlib.util.find_spec("pyfuse3") is None:
        return (
            "the [fuse] extra is not installed",
            "sudo apt-get install fuse3 libfuse3-dev pkg-config gcc python3-dev, "
            "then reinstall computerd with its [fuse] extra",
        )
    return "the sandbox may not mount", MAY_NOT_MOUNT


def explain(program: str, code: int, log: Iterable[str]) -> tuple[str, str]:
    """The cause, and the fix if there is a known one. `program` is the path of bubblewrap."""
    if complaints := [line for line in log if line.startswith(("bwrap:", "unshare:", "mount:"))]:
        return _diagnose(program, "\n".join(complaints))
    if code < 0 or code > 128:
        return f"the sandbox's daemon was killed by signal {abs(code) % 128}", ""
    return f"the sandbox's daemon exited with {code}", ""


def _diagnose(program: str, complaint: str) -> tuple[str, str]:
    def says(pattern: str) -> bool:
        return bool(re.search(pattern, complaint))

    if says("RTM_NEWADDR: Operation not permitted|setting up [ug]id map: Permission denied"):
        return (
            "AppArmor does not let bubblewrap use a user namespace, as on Ubuntu from 23.10",
            "install a profile that allows it, for bubblewrap alone:\n"
            + _PROFILE.format(program=os.path.realpath(program)),
        )
    if says("Can't mount proc"):
        cause = "parts of /proc are masked, as in a container, so the sandbox cannot have its own"
        return cause, _CONTAINER_OPTIONS
    if says("(Failed to make / slave|root filesystem propagation|pivot_root): (Perm|Operation)"):
        return "mounts are forbidden here, as by a container's profile", _CONTAINER_OPTIONS
    if says(r"ENOSPC|(namespace|unshare) failed: No space left"):
        return (
            "the limit on user namespaces is zero, or has been reached",
            _sysctl("user.max_user_namespaces=15000"),
        )
    if says("No permissions to creat|(namespace|unshare) failed: Operation not permitted"):
        if any(map(os.path.exists, _CONTAINER_MARKS)):
            return "this container does not allow user namespaces", _CONTAINER_OPTIONS
        return (
            "this kernel, or a service's RestrictNamespaces=, does not allow user namespaces",
            _sysctl("kernel.unprivileged_userns_clone=1"),
        )
    if says("setuid"):
        return (
            "bubblewrap is installed setuid, and then refuses what the sandbox asks",
            f"sudo chmod u-s {shlex.quote(os.path.realpath(program))}",
        )
    if says("Unknown option"):
        return "this bubblewrap is too old", "install bubblewrap 0.4 or later"
    if says("execvp"):
        return (
            "this Python does not run in the sandbox, which shows only a part of the machine",
            "add the folders of its interpreter and libraries with binds=[...], or --bind",
        )
    return (
        "bubblewrap could not create the sandbox",
        "its complaint is above. ContainerBackend and RemoteBackend do not need it",
    )


def _sysctl(setting: str) -> str:
    return f"echo {setting} | sudo tee /etc/sysctl.d/60-userns.conf && sudo sysctl --system"
