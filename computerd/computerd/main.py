"""The `computerd` command."""

import gc
import logging
import os
import sys
from collections.abc import Sequence

from . import config as settings
from .config import Config, ConfigError

log = logging.getLogger("computerd")


def main(argv: Sequence[str] | None = None) -> None:
    logging.basicConfig(format="computerd: %(message)s")
    log.setLevel(logging.INFO)
    try:
        config = settings.load(argv, os.environ)
        if config.health_check:
            _check_health(config)
        else:
            _start(config)
    except* ConfigError as errors:
        error: BaseException = errors
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        log.error("%s", error)
    except* KeyboardInterrupt:  # It has not yet taken the signals.
        os._exit(130)
    sys.exit(2)


def _check_health(config: Config) -> None:
    from .health import trouble

    if problem := trouble(config):
        log.error("%s", problem)
    sys.exit(1 if problem else 0)


def _start(config: Config) -> None:
    if sys.platform != "linux":
        raise ConfigError("computerd runs on Linux only")
    gc.disable()  # Nothing that is imported becomes garbage.
    import resource

    import trio

    from . import daemon, init, linux
    from .choose import open_cache, open_projection
    from .exec.network.outside import take_network

    init.harden()
    linux.keep_freed_memory()
    if config.system:
        linux.use_one_heap()
    if os.getpid() == 1:
        init.hide_command_line()
    if config.sandbox_fd:
        import pyfastcdc  # noqa: F401  Its libraries load now, before a command can swap /lib.

        init.enter_sandbox()
    if config.sysctl_fd:
        if "network" in config.owns:
            take_network(config.sysctl_fd)
        os.close(config.sysctl_fd)
    cache = open_cache(config)
    projection = open_projection(config, cache)
    if config.system or (os.getpid() == 1 and not config.sandbox_fd):
        _prepare_for_root(config)
    if "processes" in config.limits:
        from .threads import reserve_threads

        reserve_threads()
        if most := config.limits.get("rlimit"):
            inherited = resource.getrlimit(resource.RLIMIT_NPROC)[1]
            if inherited == resource.RLIM_INFINITY or most < inherited:
                resource.setrlimit(resource.RLIMIT_NPROC, (most, most))
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)  # A large tree makes full collections slow.
    gc.enable()
    sys.setswitchinterval(0.0005)  # The loop must not wait long on a thread that is hashing.
    try:
        trio.run(daemon.run, config, projection)
    finally:
        projection.close()


def _prepare_for_root(config: Config) -> None:
    """In a container or a system, commands may be root."""
    from .exec.login import keep_path_at_login
    from .seccomp import forbid_limiting_others, forbid_user_namespaces
    from .threads import reserve_threads

    try:
        forbid_user_namespaces()
        if config.system:
            forbid_limiting_others()
    except OSError as error:
        log.warning("commands may create user namespaces: seccomp failed (%s)", error.strerror)
    # PID 1 of a bare namespace has the machine's own /etc.
    if "files" in config.owns and not config.system:
        keep_path_at_login(config)
    reserve_threads()
