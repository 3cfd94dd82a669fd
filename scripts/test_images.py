"""Builds the images that the backend tests run, with Podman and no image registry.

    python -m scripts.test_images

The base comes from debootstrap. Images and layers are kept under .tools/, and each image is
tagged with a hash of what goes into it, so only what has changed is built again.
"""

import fcntl
import hashlib
import os
import shutil
import ssl
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from computer_host.backends._container.build import build_command, write_context

ROOT = Path(__file__).resolve().parent.parent
HOME = ROOT / ".tools" / "containers"
BASE = "localhost/test-debian:12"
BUILD_OPTIONS = ("--pull-never", "--network=host")

# These suit a machine with no systemd and modest limits, and do no harm on others.
_CONTAINERS_CONF = """\
[containers]
default_ulimits = ["nofile=20000:20000", "nproc=4096:4096"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
tmp_dir = "{run}/libpod"
"""
_STORAGE_CONF = """\
[storage]
driver = "overlay"
graphroot = "{home}/storage"
runroot = "{run}/storage"
"""
# A user's image: no Python, no libfuse, and settings of its own.
_USERS_IMAGE = """\
FROM {base}
COPY --from={computerd} /usr/local/bin/computerd /usr/local/bin/computerd
ENV FLAVOUR="salt and vinegar" PYTHONHOME=/opt/theirs PORT=3000
ENTRYPOINT ["/usr/local/bin/computerd"]
"""
_EMPTY_IMAGE = """\
FROM scratch
COPY --from={computerd} /usr/local/bin/computerd /usr/local/bin/computerd
ENTRYPOINT ["/usr/local/bin/computerd"]
"""


@dataclass(frozen=True)
class Images:
    base: str  # Bare Debian.
    computerd: str  # The project's Dockerfile.
    users: str  # Bare Debian, and the two lines that the docs give.
    empty: str  # computerd and no other file.


def podman_environment() -> dict[str, str]:
    """The variables that point Podman at the tests' own storage."""
    HOME.mkdir(parents=True, exist_ok=True)
    # Podman wants a short path for this, and one that a reboot empties.
    run = f"/run/computerd-tests-{hashlib.sha256(bytes(HOME)).hexdigest()[:8]}"
    variables = {}
    for variable, name, text in (
        ("CONTAINERS_CONF", "containers.conf", _CONTAINERS_CONF),
        ("CONTAINERS_STORAGE_CONF", "storage.conf", _STORAGE_CONF),
    ):
        (draft := HOME / f"{name}.{os.getpid()}").write_text(text.format(home=HOME, run=run))
        variables[variable] = str(draft.replace(HOME / name))
    return variables


def podman(*arguments: str | Path, check: bool = True) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(
        ["podman", *arguments],
        env=os.environ | podman_environment(),
        capture_output=True,
        errors="replace",  # It may name a file that is not UTF-8.
    )
    if check and done.returncode:
        raise RuntimeError(f"podman {arguments[0]} failed:\n{done.stdout[-3000:]}{done.stderr}")
    return done


def debian_root() -> Path:
    """The base image's root as a tar. The same, with gzip, lies beside it."""
    HOME.mkdir(parents=True, exist_ok=True)
    archive = HOME / "debian.tar"
    with open(HOME / "base-lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not _exists(BASE):
            _bootstrap(BASE)
        if not archive.exists():
            container = podman("create", "--pull=never", BASE, "true").stdout.strip()
            podman("export", "-o", draft := HOME / "draft.tar", container)
            podman("rm", container)
            with open(f"{archive}.gz", "wb") as packed:
                subprocess.run(["gzip", "-1c", draft], stdout=packed, check=True)
            draft.replace(archive)
    return archive


def build() -> Images:
    debian_root()
    with open(HOME / "lock", "w") as lock, tempfile.TemporaryDirectory() as folder:
        fcntl.flock(lock, fcntl.LOCK_EX)
        context = Path(folder)
        tag = _copy_sources(context)
        images = Images(
            BASE,
            *(f"localhost/test-{name}:{tag}" for name in ("computerd", "users", "empty")),
        )
        if not _exists(images.empty):
            _build_from(context, images)
        return images


def _build_from(context: Path, images: Images) -> None:
    ours = build_command("podman", "podman", images.base, images.base, images.computerd)[1:]
    toolchain = [each for each in ours if not each.startswith("--tag=")]
    podman(
        *toolchain, *BUILD_OPTIONS, "--target=toolchain", "--tag=localhost/test-toolchain", context
    )
    podman(*ours, *BUILD_OPTIONS, "--label=superseded-by-edits", context)
    command = ["build", "--format=docker", *BUILD_OPTIONS]
    for name, text in ((images.users, _USERS_IMAGE), (images.empty, _EMPTY_IMAGE)):
        (context / "Dockerfile").write_text(text.format(**vars(images)))
        podman(*command, "--label=superseded-by-edits", "-t", name, context)
    prune = ["image", "prune", "--force", "--filter=until=1h"]  # Another run may have newer ones.
    podman(*prune, "--all", "--filter=label=superseded-by-edits", check=False)
    podman(*prune, check=False)


def _exists(image: str) -> bool:
    return podman("image", "exists", image, check=False).returncode == 0


def _copy_sources(context: Path) -> str:
    """Copy what the Dockerfile reads, so that an edit cannot slip in, and return its hash."""
    write_context(context)
    digest = hashlib.sha256((_USERS_IMAGE + _EMPTY_IMAGE).encode())
    for path in sorted(filter(Path.is_file, context.rglob("*"))):
        digest.update(bytes(path.relative_to(context)) + b"\0" + path.read_bytes())
    return digest.hexdigest()[:12]


def _bootstrap(image: str) -> None:
    with tempfile.TemporaryDirectory(dir=HOME) as folder:
        root, archive = Path(folder, "root"), Path(folder, "root.tar")
        # debootstrap mounts /proc in there, and a namespace sees that it does not stay.
        bootstrap = ["unshare", "--mount", "debootstrap", "--variant=minbase", "bookworm", root]
        subprocess.run(bootstrap, check=True, stdout=subprocess.DEVNULL)
        shutil.rmtree(root / "var/cache/apt/archives")
        (root / "etc/dpkg/dpkg.cfg.d/quick").write_text("force-unsafe-io\n")
        # pip trusts in the image whom it trusts on this machine.
        if trusted := os.environ.get("PIP_CERT") or ssl.get_default_verify_paths().cafile:
            shutil.copy(trusted, root / "etc/pip-trusted.pem")
            (root / "etc/pip.conf").write_text("[global]\ncert = /etc/pip-trusted.pem\n")
        subprocess.run(["tar", "-C", root, "-cf", archive, "."], check=True)
        podman("import", archive, image)


if __name__ == "__main__":
    print(*vars(build()).values(), sep="\n")
