"""Opens the cache, and whichever projection works here."""

import logging
import os

from .config import Config, ConfigError
from .projection import Projection
from .replica.cache import Cache

log = logging.getLogger("computerd")

_GVISOR = "#1 SMP Sun Jan 10 15:06:54 PST 2016"  # What it gives as the kernel's build.


def open_cache(config: Config) -> Cache:
    try:
        os.makedirs(config.cache_dir, exist_ok=True)
        return Cache(config.cache_dir, config.cache_size)
    except OSError as error:
        problem = f"cannot keep a cache in {config.cache_dir}: {error.strerror}"
        raise ConfigError(f"{problem}; set COMPUTER_CACHE_DIR") from None


def open_projection(config: Config, cache: Cache) -> Projection:
    try:
        os.makedirs(config.root if config.system else config.mount_point, exist_ok=True)
    except OSError as error:
        raise ConfigError(
            f"cannot make MOUNT_POINT {config.mount_point}: {error.strerror}"
        ) from None
    if config.fuse_mount != "shim":
        try:
            return _open_fuse(config, cache)
        except ConfigError as error:
            if config.fuse_mount == "fuse":
                raise ConfigError(f"cannot use FUSE: {error}") from None
            log.info("using the shim, since FUSE is not available: %s", error)
    from .shim.projection import ShimProjection

    try:
        return ShimProjection(config, cache)
    except OSError as error:
        raise ConfigError(
            f"cannot use MOUNT_POINT {config.mount_point}: {error.strerror}"
        ) from None


def _open_fuse(config: Config, cache: Cache) -> Projection:
    if os.uname().version == _GVISOR:  # The mount would succeed, and its first request fail.
        raise ConfigError("gVisor's FUSE lacks what the mount needs")
    try:
        os.close(os.open("/dev/fuse", os.O_RDWR))
    except OSError as error:
        raise ConfigError(f"/dev/fuse cannot be opened ({error.strerror})") from None
    try:
        from .fuse.projection import FuseProjection
    except ImportError as error:
        raise ConfigError(f"pyfuse3 does not load ({error}); install the [fuse] extra") from None
    return FuseProjection(config, cache)
