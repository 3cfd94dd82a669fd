"""Commands that ask a machine for its name and its size, each in another way."""

NAMES = "hostname; hostname -f; getent hosts $(hostname -i | cut -d' ' -f1) | awk '{print $2}'"
COUNTS = "nproc; getconf _NPROCESSORS_ONLN; grep -c ^processor /proc/cpuinfo"


def megabytes(free):
    """The total and the used, from what `free -m` printed."""
    return tuple(map(int, free.splitlines()[1].split()[1:3]))
