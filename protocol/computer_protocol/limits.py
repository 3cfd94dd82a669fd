"""Every bound that the two sides hold each other to."""

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

MAX_NAME = 255
MAX_LINK_TARGET = 4095
MAX_LINKS = 65_000
MAX_FILE_SIZE = 32 * GIB
MAX_DEPTH = 4096
MAX_ID = (1 << 63) - 1
MIN_TIME_NS = -(1 << 63)
MAX_TIME_NS = (1 << 63) - 1

MIN_CHUNK = 64 * KIB
MAX_CHUNK = 512 * KIB
# A chunk this small is cheaper to send than to ask about.
INLINE_CHUNK = 16 * KIB

# Senders aim at the frame size that the host names. One item may be larger, and the largest
# (the chunk list of the largest file) sets the hard limit.
MIN_FRAME_SIZE = 256
DEFAULT_FRAME_SIZE = 1 * MIB
MAX_FRAME = 20 * MIB
MAX_FRAME_ITEMS = 16_384
MAX_HASHES = 4096
MAX_TRAIL = 8192
MAX_BEHIND = 1024
MAX_WATCHED = 2_000_000
# What the chunks in one of a daemon's frames may expand to.
MAX_FRAME_CONTENT = 32 * MIB
MAX_PINGS = 1000

MAX_COMMIT_CHANGES = 2_500_000
MAX_COMMIT_BYTES = 256 * MIB
# Those named in one claim, and those whose changes in one commit are kept apart.
MAX_WRITERS = 64
# The look-ups that merging one commit may take.
MERGE_STEPS = 2_000_000
MERGE_STEPS_PER_CHANGE = 512

# Unacknowledged bytes of one command's input, or of its output.
STREAM_WINDOW = 2 * MIB
MAX_PROXY_CONNECTIONS = 512
MAX_STREAM_DATA = 256 * KIB
MAX_TEXT = 8192
MAX_SKIPPED = 1000
