"""The library's messages in the terms of this package's two interfaces. It names options as the command does."""

from typing import Final

from . import _native

# The values of wording::Reader.
_PYTHON: Final = 1
_TENSORRT: Final = 3


def for_python(message: str) -> str:
    return _native.message_for(_PYTHON, message)


def for_tensorrt(message: object) -> str:
    """From text, or from an error that the library raised."""
    return _native.message_for(_TENSORRT, getattr(message, "_library_message", None) or str(message))
