// A TensorRT plugin for ONNX nodes named "Repeat": [N, C] becomes [N, 2C], each value times `scale` and given twice.
// It uses nothing of camshaft's. Compile it into a program, or into a library for `trtexec --plugins`.
#include <NvInfer.h>

#include <cstring>
#include <string>

using namespace nvinfer1;

namespace {

__global__ void repeat(const float* input, float* output, int64_t count, float scale) {
  const int64_t i = blockIdx.x * int64_t{blockDim.x} + threadIdx.x;
  if (i < count) output[i] = input[i / 2] * scale;
}

class RepeatPlugin : public IPluginV2DynamicExt {
 public:
  explicit RepeatPlugin(float scale) : scale_(scale) {}

  DimsExprs getOutputDimensions(int, const DimsExprs* inputs, int, IExprBuilder& builder) noexcept override {
    DimsExprs output = inputs[0];
    output.d[1] = builder.operation(DimensionOperation::kPROD, *inputs[0].d[1], *builder.constant(2));
    return output;
  }
  bool supportsFormatCombination(int position, const PluginTensorDesc* tensors, int, int) noexcept override {
    return tensors[position].type == DataType::kFLOAT && tensors[position].format == TensorFormat::kLINEAR;
  }
  int enqueue(const PluginTensorDesc*, const PluginTensorDesc* output, const void* const* inputs, void* const* outputs,
              void*, cudaStream_t stream) noexcept override {
    const int64_t count = int64_t{output->dims.d[0]} * output->dims.d[1];
    repeat<<<count / 256 + 1, 256, 0, stream>>>(static_cast<const float*>(inputs[0]), static_cast<float*>(outputs[0]),
                                                count, scale_);
    return cudaPeekAtLastError();
  }

  const char* getPluginType() const noexcept override { return "Repeat"; }
  const char* getPluginVersion() const noexcept override { return "1"; }
  int getNbOutputs() const noexcept override { return 1; }
  DataType getOutputDataType(int, const DataType* inputs, int) const noexcept override { return inputs[0]; }
  void configurePlugin(const DynamicPluginTensorDesc*, int, const DynamicPluginTensorDesc*, int) noexcept override {}
  size_t getWorkspaceSize(const PluginTensorDesc*, int, const PluginTensorDesc*, int) const noexcept override {
    return 0;
  }
  int initialize() noexcept override { return 0; }
  void terminate() noexcept override {}
  size_t getSerializationSize() const noexcept override { return sizeof scale_; }
  void serialize(void* buffer) const noexcept override { std::memcpy(buffer, &scale_, sizeof scale_); }
  IPluginV2DynamicExt* clone() const noexcept override { return new RepeatPlugin(*this); }
  void destroy() noexcept override { delete this; }
  void setPluginNamespace(const char* name) noexcept override { namespace_ = name; }
  const char* getPluginNamespace() const noexcept override { return namespace_.c_str(); }

 private:
  float scale_;
  std::string namespace_;
};

class RepeatCreator : public IPluginCreator {
 public:
  const char* getPluginName() const noexcept override { return "Repeat"; }
  const char* getPluginVersion() const noexcept override { return "1"; }
  const PluginFieldCollection* getFieldNames() noexcept override { return &fields_; }
  IPluginV2* createPlugin(const char*, const PluginFieldCollection* given) noexcept override {
    return new RepeatPlugin(given->nbFields == 0 ? 1 : *static_cast<const float*>(given->fields[0].data));
  }
  IPluginV2* deserializePlugin(const char*, const void* data, size_t length) noexcept override {
    float scale = 0;
    if (length != sizeof scale) return nullptr;
    std::memcpy(&scale, data, sizeof scale);
    return new RepeatPlugin(scale);
  }
  void setPluginNamespace(const char* name) noexcept override { namespace_ = name; }
  const char* getPluginNamespace() const noexcept override { return namespace_.c_str(); }

 private:
  PluginField scale_{"scale", nullptr, PluginFieldType::kFLOAT32, 1};
  PluginFieldCollection fields_{1, &scale_};
  std::string namespace_;
};

}  // namespace

REGISTER_TENSORRT_PLUGIN(RepeatCreator);
