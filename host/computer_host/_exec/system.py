"""What a workspace's system means for a command: who it runs as, and with which variables."""

import os

from msgspec.structs import replace

from computer_protocol import messages as m

from .._common.errors import BackendError
from .._common.root import HOME_DIR
from .._store.store import Store
from .._store.view import View
from .._system import accounts, description
from .._system.description import System, SystemImageError
from .spec import SystemState

_CAN_RUN = ("sandbox", "container")


async def system_state(store: Store) -> SystemState:
    return _state(await store.read(lambda db: description.read(View(db))))


def check_backend(name: str, system: SystemState) -> None:
    if system and name not in _CAN_RUN:
        raise BackendError(
            f"this workspace has a system, and the backend {name!r} cannot make that the root of "
            "its commands.\nFix: use the sandbox or a container, or `computer system --remove`"
        )


async def in_system(store: Store, start: m.Start, user: str) -> tuple[SystemState, m.Start]:
    def read(view: View) -> tuple[SystemState, m.Start]:
        if system := description.read(view):
            return _state(system), _as_user(view, system, start, user)
        if user:
            raise BackendError(
                f"cannot run as {user!r}: only a system has several users. "
                "Install one with `computer system IMAGE`"
            )
        return "", start

    return await store.read(lambda db: read(View(db, confined=False)))


def _state(system: System | None) -> SystemState:
    if not system:
        return ""
    return "building" if system.is_building else "installed"


def _as_user(view: View, system: System, start: m.Start, user: str) -> m.Start:
    """With no `user`, it is the image's, at home in the folder that outlasts the system."""
    try:
        account = accounts.find(view.db, view, user or system.user)
    except SystemImageError as error:
        raise BackendError(f"cannot run a command in the system: {error}") from None
    env = {
        "USER": account.name,
        "LOGNAME": account.name,
        "HOME": os.fsdecode(HOME_DIR),
    }
    if not start.terminal:  # Or a package's question would wait for an answer that never comes.
        env["DEBIAN_FRONTEND"] = "noninteractive"
    env |= system.env
    if user and not ("HOME" in system.env and user == (system.user or "0")):
        env["HOME"] = account.home or "/"  # An image's own HOME is for its own user.
    return replace(
        start,
        account=m.Account(account.user, account.group, list(account.groups)),
        defaults={os.fsencode(name): os.fsencode(value) for name, value in env.items()},
    )
