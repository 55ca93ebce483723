// A network: one parsed ONNX model, and the changes that the program asks for.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "NvOnnxParser.h"
#include "common/reports.h"
#include "support.h"

namespace camshaft::tensorrt {

struct NetworkState;

class NetworkTensor final : public nvinfer1::ITensor {
 public:
  NetworkTensor(NetworkState& network, const std::string& tensor_name)
      : onnx_name(tensor_name), name(tensor_name), network_(network) {}

  // What the model makes of it. An inner tensor is described on demand, as an extra output.
  const TensorReport& report() const;
  DataType dtype() const;
  Shape shape() const { return new_shape.value_or(report().shape); }

  const char* getName() const noexcept override { return name.c_str(); }
  void setName(const char* text) noexcept override { name = text_of(text); }
  nvinfer1::Dims getDimensions() const noexcept override;
  void setDimensions(const nvinfer1::Dims& dimensions) noexcept override;
  nvinfer1::DataType getType() const noexcept override;
  void setType(nvinfer1::DataType type) noexcept override { new_type = type; }
  nvinfer1::TensorFormats getAllowedFormats() const noexcept override { return formats; }
  void setAllowedFormats(nvinfer1::TensorFormats allowed) noexcept override { formats = allowed; }
  bool setDynamicRange(float min, float max) noexcept override;
  bool dynamicRangeIsSet() const noexcept override { return largest_value.has_value(); }
  bool isNetworkInput() const noexcept override;
  bool isNetworkOutput() const noexcept override;
  bool isShapeTensor() const noexcept override { return described && described->is_shape; }

  std::string onnx_name, name;
  mutable std::optional<TensorReport> described;
  std::optional<Shape> new_shape;
  std::optional<nvinfer1::DataType> new_type;
  std::optional<float> largest_value;
  nvinfer1::TensorFormats formats = 1;

 private:
  NetworkState& network_;
};

template <class Pointers>
typename Pointers::value_type pointer_at(const Pointers& pointers, int32_t index) {
  return index >= 0 && index < std::ssize(pointers) ? pointers[index] : nullptr;
}

nvinfer1::LayerType layer_type(const std::string& op_type);

class NetworkLayer final : public nvinfer1::ILayer {
 public:
  NetworkLayer(NetworkState& network, const NodeReport& node);

  const char* getName() const noexcept override { return name_.c_str(); }
  void setName(const char* text) noexcept override { name_ = text_of(text); }
  nvinfer1::LayerType getType() const noexcept override { return type_; }
  int32_t getNbInputs() const noexcept override { return static_cast<int32_t>(inputs_.size()); }
  nvinfer1::ITensor* getInput(int32_t index) const noexcept override { return pointer_at(inputs_, index); }
  int32_t getNbOutputs() const noexcept override { return static_cast<int32_t>(outputs_.size()); }
  nvinfer1::ITensor* getOutput(int32_t index) const noexcept override { return pointer_at(outputs_, index); }
  void setPrecision(nvinfer1::DataType type) noexcept override { precision_ = type; }
  nvinfer1::DataType getPrecision() const noexcept override { return precision_.value_or(nvinfer1::DataType::kFLOAT); }
  bool precisionIsSet() const noexcept override { return precision_.has_value(); }
  void resetPrecision() noexcept override { precision_.reset(); }
  void setOutputType(int32_t /*index*/, nvinfer1::DataType type) noexcept override { output_type_ = type; }
  nvinfer1::DataType getOutputType(int32_t index) const noexcept override {
    if (output_type_) return *output_type_;
    return getOutput(index) != nullptr ? getOutput(index)->getType() : nvinfer1::DataType::kFLOAT;
  }
  bool outputTypeIsSet(int32_t /*index*/) const noexcept override { return output_type_.has_value(); }
  void resetOutputType(int32_t /*index*/) noexcept override { output_type_.reset(); }

  const std::string& onnx_name() const { return onnx_name_; }
  std::optional<nvinfer1::DataType> pin() const { return precision_ ? precision_ : output_type_; }

 private:
  std::string onnx_name_, name_;
  nvinfer1::LayerType type_;
  std::vector<NetworkTensor*> inputs_, outputs_;
  std::optional<nvinfer1::DataType> precision_, output_type_;
};

// The network and its parsers share it, so that either may go first.
struct NetworkState {
  Logger& logger;
  bool is_strongly_typed = false;
  std::optional<Model> parsed;
  bool is_quantised = false;
  std::map<std::string, NetworkTensor> tensors;
  std::vector<NetworkTensor*> inputs, outputs, onnx_outputs;
  std::deque<NetworkLayer> layers;

  const Model& model() const;  // Throws if none was parsed.
  NetworkTensor* tensor(const std::string& onnx_name) {
    return &tensors.try_emplace(onnx_name, *this, onnx_name).first->second;
  }
};

nvinfer1::INetworkDefinition* create_network(Logger& logger, nvinfer1::NetworkDefinitionCreationFlags flags);
const std::shared_ptr<NetworkState>& state_of(const nvinfer1::INetworkDefinition& network);

// libnvonnxparser's one function calls this.
TENSORRTAPI nvonnxparser::IParser* create_parser(nvinfer1::INetworkDefinition& network, Logger& logger) noexcept;

}  // namespace camshaft::tensorrt
