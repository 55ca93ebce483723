"""The values of camshaft.h's enumerations."""

from typing import Final

MEMORY_AUTO: Final = 0
MEMORY_HOST: Final = 1
MEMORY_DEVICE: Final = 2

BOUND_ANY: Final = 0
BOUND_MIN: Final = 1
BOUND_OPT: Final = 2
BOUND_MAX: Final = 3
