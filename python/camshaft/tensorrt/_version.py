"""Which release of TensorRT the module passes for. Every style of call works under any of them."""

import os
import re

_DEFAULT = "10.16.0"
_reported = _DEFAULT


def choose(version: str | None) -> str:
    """Without `version`, the variable CAMSHAFT_TENSORRT_VERSION decides."""
    global _reported
    version = version or os.environ.get("CAMSHAFT_TENSORRT_VERSION") or _DEFAULT
    if not re.fullmatch(r"\d+(\.\d+){2,3}", version):
        raise ValueError(f"'{version}' is not a TensorRT version: write one such as 8.6.1 or {_DEFAULT}")
    _reported = version
    return version


def major() -> int:
    return int(_reported.partition(".")[0])
