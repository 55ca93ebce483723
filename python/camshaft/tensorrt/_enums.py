"""TensorRT's enumerations, which come from the table that the C++ headers use.

A member converts to an integer and sorts as one, but equals none, so that members of different enumerations differ as
keys.
"""

import enum
from typing import Any

from . import _core, _version

ENUMS: dict[str, Any] = {
    name: value
    for name, value in vars(_core).items()
    if isinstance(value, enum.EnumMeta) and name not in ("Call", "Feature", "Severity")
}
for _enumeration in ENUMS.values():
    _enumeration.__index__ = lambda member: member.value
    _enumeration.__lt__ = lambda a, b: a.value < b.value if type(a) is type(b) else NotImplemented
    _enumeration.__le__ = lambda a, b: a.value <= b.value if type(a) is type(b) else NotImplemented
    # Programs list an enumeration's members through this table of pybind11's.
    _enumeration.__entries = {name: (member, None) for name, member in _enumeration.__members__.items()}
# Programs shift by these to make masks, and the numbers differ between versions.
ENUMS["BuilderFlag"].__index__ = lambda flag: _core.number_in(_version.current, flag)
ENUMS["DataType"].itemsize = property(lambda dtype: size if (size := _core.bytes_of(dtype)) < 1 else int(size))
ENUMS["ResizeMode"], ENUMS["SliceMode"] = ENUMS["InterpolationMode"], ENUMS["SampleMode"]
globals().update(ENUMS)
__all__ = list(ENUMS)
