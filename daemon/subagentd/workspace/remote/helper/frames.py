"""What travels on the one stream to a pod. Each frame belongs to a numbered request."""

import struct

HEADER = struct.Struct("!IBI")
"""The request's number, the kind of frame, and the length of what follows."""
CHUNK_BYTES = 1 << 18
GREETING = b"subagentd helper\n"

REQUEST = 0
"""JSON: a method and its arguments. DATA before it is its input."""
CANCEL = 1
DATA = 2
ERRORS = 3
"""A hook's stderr."""
REPLY = 4
"""JSON, and the last frame of its request."""
FAILURE = 5
"""Text, in place of a reply."""
PING = 6
"""The helper sends it back."""


def frame(number: int, kind: int, body: bytes = b"") -> bytes:
    return HEADER.pack(number, kind, len(body)) + body
