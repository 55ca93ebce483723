"""For Pascal, NVRTC 12 can read the bits beyond an integer's sign as zeros. No expression of ours may lead it to."""

import ctypes
import re
from importlib.metadata import files
from pathlib import Path

import pytest

KERNELS = Path(__file__).parents[2] / "src/cuda/kernels"
EXPRESSIONS = [
    "from_start(x, 7)",
    "from_start(x, 255)",
    "select<i64>(less<T>(x, 0), 7, 0)",
    "select<i64>(less_equal<T>(0, x), 0, 15)",
    "mul<i64>(cast<i64>(less_equal<T>(x, -1)), 3)",
    "bit_and<i64>(shift_right<T>(x, 8 * sizeof(T) - 4), 255)",
    "bit_and<i64>(shift_right<T>(x, 99), 7)",
    "bit_and<i64>(clamp<T>(x, -1, 0), 7)",
    "bit_and<i64>(sign<T>(x), 6)",
    "bit_and<i64>(floor_divide<T>(x, T{1} << (8 * sizeof(T) - 2)), 255)",
    "mod<T>(x, 7)",
]


@pytest.fixture(scope="module")
def nvrtc():
    libraries = {file.name.split(".so.")[0]: file.locate() for file in files("nvidia-cuda-nvrtc-cu12")}
    ctypes.CDLL(libraries["libnvrtc-builtins"])
    return ctypes.CDLL(libraries["libnvrtc"])


def ptx_of(nvrtc, expression, kind):
    source = f"""#include "scalar.cuh"
        using namespace scalar;
        using T = {kind};
        CAM_KERNEL(32, 1) k(const T* from, i64* to) {{ const T x = *from; *to = {expression}; }}"""
    options = ["-arch=compute_61", "-std=c++17", "-default-device", f"-I{KERNELS}"]
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None)
    words = (ctypes.c_char_p * len(options))(*map(str.encode, options))
    assert nvrtc.nvrtcCompileProgram(program, len(options), words) == 0, expression
    nvrtc.nvrtcGetPTXSize(program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetPTX(program, text)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    return text.value.decode()


@pytest.mark.parametrize("kind", ["int", "i64"])
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_no_field_reaches_past_the_sign(nvrtc, expression, kind):
    fields = re.findall(r"bfe\.u(\d+)\s+%\w+, %\w+, (\d+), (\d+);", ptx_of(nvrtc, expression, kind))
    assert [field for field in fields if int(field[1]) + int(field[2]) > int(field[0])] == []
