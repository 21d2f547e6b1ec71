"""The system calls that Python lacks."""

import ctypes
import os

_libc = ctypes.CDLL(None, use_errno=True)


def is_inside() -> bool:
    """Whether this launcher is a sandbox's process 1."""
    return os.getpid() == 1


def close(*descriptors: int) -> None:
    for descriptor in descriptors:
        os.close(descriptor)


def call(function: str, *arguments: int | str | bytes | None) -> int:
    encoded = (os.fsencode(each) if isinstance(each, str) else each for each in arguments)
    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in encoded]
    result: int = getattr(_libc, function)(*words)
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{function} {arguments[0]!r}: {os.strerror(number)}")
    return result
