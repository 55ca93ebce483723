"""What compiles against the TensorRT headers, and what the compiler says of the rest."""

import subprocess

import pytest
from small_models import BUILD

# What the helper headers that programs copy from TensorRT's samples mention, whether or not the program uses it.
HELPERS = """
using namespace nvinfer1;
Dims range[EnumMax<OptProfileSelector>()];
static_assert(sizeof(range) == 3 * sizeof(Dims) && EnumMax<TensorFormat>() == 13, "");
struct Settings { TempfileControlFlags files; RuntimePlatform platform; WeightsRole role; Permutation order; };
struct Recorder : IErrorRecorder { ErrorCode getErrorCode(int32_t) const noexcept final { return ErrorCode(); } };
struct Config : nvonnxparser::IOnnxConfig { void addVerbosity() noexcept override {} };
void use(IRuntime& runtime, Recorder& recorder, IRefitter*, nvonnxparser::IParserRefitter*) {
  runtime.setErrorRecorder(&recorder);
}
"""


def compile_with_every_header(source, folder="tensorrt"):
    include = BUILD / folder / "include"
    text = "".join(f"#include <{header.name}>\n" for header in sorted(include.glob("*.h"))) + source
    command = ["c++", "-std=c++11", "-Wall", "-Wextra", "-Werror", "-fsyntax-only", f"-I{include}", "-xc++", "-"]
    return subprocess.run(command, input=text, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize("folder", ["tensorrt", "tensorrt8"])
def test_the_samples_helpers_compile_as_cpp11(folder):
    done = compile_with_every_header(HELPERS, folder)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "call",
    [
        'network.addInput("x", nvinfer1::DataType::kFLOAT, nvinfer1::Dims2(1, 2))',
        "network.addLoop()",
        "nvcaffeparser1::createCaffeParser()",
        "nvuffparser::createUffParser()",
    ],
)
def test_what_is_missing_is_told_to_use_onnx(call):
    done = compile_with_every_header(f"void f(nvinfer1::INetworkDefinition& network) {{ (void)network; {call}; }}")
    assert done.returncode != 0 and "the model to ONNX" in done.stderr
