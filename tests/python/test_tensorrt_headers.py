"""What compiles against the TensorRT headers."""

import subprocess

import pytest
from small_models import BUILD, ROOT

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
// Code that programs hold and do not run.
void unused(INetworkDefinition& network, ITensor& x, IPluginFactory*, plugin::NMSParameters, IAlgorithmSelector*) {
  network.addConvolution(x, 1, DimsHW{3, 3}, Weights{}, {})->setStride(DimsHW{2, 2});
  network.addSlice(*network.addInput("x", DataType::kFLOAT, {1, {3}}), Dims2{0, 0}, Dims2{1, 1}, Dims2{1, 1});
  nvcaffeparser1::createCaffeParser()->parse("a", "b", network, DataType::kFLOAT)->find("y");
  nvuffparser::createUffParser()->parse("a", network);
  nvuffparser::shutdownProtobufLibrary();
}
struct Profiler : IProfiler { InterfaceInfo getInterfaceInfo() const noexcept override { return {"mine", 1, 0}; } };
bool prepare() { return setInternalLibraryPath("libraries"); }
#if NV_TENSORRT_MAJOR < 8
bool parse(nvonnxparser::IParser& parser) {
  return parser.parseWithWeightDescriptors("", 0, 0, nullptr) && parser.getRefitMap(nullptr, nullptr, nullptr) > 0;
}
#endif
bool rename(IAttentionOutputLayer& layer) { return layer.getAttention()->setName("a") && ::getLogger() != nullptr; }
"""


def compile_with_every_header(source, folder="tensorrt"):
    include = BUILD / folder / "include"
    text = "".join(f"#include <{header.name}>\n" for header in sorted(include.glob("*.h"))) + source
    command = ["c++", "-std=c++11", "-Wall", "-Wextra", "-Werror", "-fsyntax-only", f"-I{include}", "-xc++", "-"]
    if folder == "tensorrt7":  # Its Dims has a third member, which programs leave out.
        command.append("-Wno-missing-field-initializers")
    return subprocess.run(command, input=text, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize("folder", ["tensorrt", "tensorrt8", "tensorrt7"])
def test_the_samples_helpers_compile_as_cpp11(folder):
    done = compile_with_every_header(HELPERS, folder)
    assert done.returncode == 0, done.stderr


def test_a_program_may_bring_its_own_parser():
    source = "#include <NvInfer.h>\nnamespace nvonnxparser { enum class ErrorCode {}; class IParser {}; }"
    command = ["c++", "-fsyntax-only", f"-I{BUILD}/tensorrt/include", "-xc++", "-"]
    subprocess.run(command, input=source, text=True, check=True, timeout=60)


def test_a_program_for_version_7_compiles_and_runs(tmp_path):
    root, program = BUILD / "tensorrt7", tmp_path / "program"
    flags = ["-std=c++11", f"-I{root}/include", f"-L{root}/lib", f"-Wl,-rpath,{root}/lib", "-lnvinfer"]
    subprocess.run(["c++", ROOT / "tests/compat/version7_program.cpp", "-o", program, *flags], check=True, timeout=120)
    done = subprocess.run([program], capture_output=True, text=True, timeout=60, env={"CAMSHAFT_DEVICE": "cpu"})
    refusal, answers = done.stdout.splitlines()
    assert "use IPluginV2, addRNNv2" in refusal
    assert answers.split() == ["refittable", "0", "0", "2", "4", "6", "8", "10", "12"]
