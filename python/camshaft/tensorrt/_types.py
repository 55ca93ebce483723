"""Shapes, element types and blocks of host memory."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, SupportsIndex, TypeVar, overload

import numpy as np
import numpy.typing as npt

from ._enums import DataType

_Self = TypeVar("_Self")

DTYPE_NAMES = {
    DataType.FLOAT: "float32",
    DataType.HALF: "float16",
    DataType.INT8: "int8",
    DataType.INT32: "int32",
    DataType.BOOL: "bool",
    DataType.UINT8: "uint8",
    DataType.FP8: "float8_e4m3fn",
    DataType.BF16: "bfloat16",
    DataType.INT64: "int64",
}
DTYPES = {name: dtype for dtype, name in DTYPE_NAMES.items()}

# What an input or output of a type that TensorRT lacks becomes.
STAND_INS = {
    "float64": DataType.FLOAT,
    "float8_e5m2": DataType.HALF,
    "int16": DataType.INT32,
    "uint16": DataType.INT32,
    "uint32": DataType.INT64,
    "uint64": DataType.INT64,
}


class Scoped:
    """Allows `with`. Leaving the block frees nothing, since programs go on using what they made inside it."""

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass


class Dims:
    """A shape. It compares equal to any sequence of the same integers, and prints as a tuple."""

    MAX_DIMS = 8

    def __init__(self, shape: Iterable[SupportsIndex] = ()) -> None:
        self._sizes = [operator.index(size) for size in shape]

    def __len__(self) -> int:
        return len(self._sizes)

    def __iter__(self) -> Iterator[int]:
        return iter(self._sizes)

    @overload
    def __getitem__(self, index: int) -> int: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[int, ...]: ...
    def __getitem__(self, index: int | slice) -> int | tuple[int, ...]:
        return tuple(self._sizes[index]) if isinstance(index, slice) else self._sizes[index]

    def __setitem__(self, index: Any, size: Any) -> None:
        self._sizes[index] = size

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dims | Sequence) and self._sizes == list(other)

    def __repr__(self) -> str:
        return repr(tuple(self._sizes))


class InvalidDims(Dims):
    """The answer about a tensor that does not exist. TensorRT's has rank -1, which makes any use of it raise."""

    def __len__(self) -> int:
        raise ValueError("this shape belongs to no tensor; the log says why")

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __eq__(self, other: object) -> bool:
        return False

    def __repr__(self) -> str:
        return "(invalid)"


class _FixedDims(Dims):
    _RANK = 0

    def __init__(self, *sizes: Any) -> None:
        super().__init__(sizes[0] if len(sizes) == 1 else sizes or [0] * self._RANK)
        if len(self) != self._RANK:
            raise TypeError(f"{type(self).__name__} takes {self._RANK} sizes, not {len(self)}")


class Dims2(_FixedDims):
    _RANK = 2


class Dims3(_FixedDims):
    _RANK = 3


class Dims4(_FixedDims):
    _RANK = 4


class DimsHW(Dims2):
    @property
    def h(self) -> int:
        return self[0]

    @property
    def w(self) -> int:
        return self[1]


class Permutation(Dims):
    """An order of axes."""


class IHostMemory(bytes, Scoped):
    """A serialised plan or timing cache."""

    dtype = DataType.INT8

    @property
    def nbytes(self) -> int:
        return len(self)

    def __repr__(self) -> str:
        return f"<IHostMemory of {len(self)} bytes>"

    __str__ = __repr__


class Weights:
    def __init__(self, a: npt.NDArray[Any] | DataType = DataType.FLOAT) -> None:
        self._array = np.empty(0, nptype(a)) if isinstance(a, DataType) else a
        self.dtype = DTYPES[self._array.dtype.name]
        self.size, self.nbytes = self._array.size, self._array.nbytes

    def __len__(self) -> int:
        return self.size

    def numpy(self) -> npt.NDArray[Any]:
        return self._array


def nptype(trt_type: DataType) -> type[np.generic]:
    if trt_type not in DTYPE_NAMES or trt_type in (DataType.BF16, DataType.FP8):
        raise TypeError(f"NumPy has no type for {trt_type}")
    scalar: type[np.generic] = np.dtype(DTYPE_NAMES[trt_type]).type
    return scalar


def volume(iterable: Iterable[int]) -> int:
    return math.prod(iterable)
