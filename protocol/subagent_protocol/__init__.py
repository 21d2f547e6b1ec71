"""What the daemon and its clients agree on: types, framing and places. No I/O."""

__version__ = "0.2.0"

PROTOCOL_VERSION = 1
