"""How a refusal tells its reader what to do. A machine with no proxy needs this too."""

import shlex


def allowlist_entry(host: str, port: int) -> str:
    host = f"[{host}]" if ":" in host else host
    return host if port in (0, 80, 443) else f"{host}:{port}"


def not_allowed(host: str, port: int) -> str:
    """`port` is 0 for a name that was only looked up."""
    entry = allowlist_entry(host, port)
    return (
        f"{entry} is not on this sandbox's network allowlist. Its owner can allow it with "
        f"`computer config --allow {shlex.quote(entry)}`, or network=['{entry}']"
        + ("" if port else ". Add :PORT for a port other than 80 and 443")
    )
