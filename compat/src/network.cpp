#include "network.h"

#include <algorithm>
#include <cmath>
#include <filesystem>

namespace camshaft::tensorrt {
namespace {

using nvonnxparser::ErrorCode;

bool holds(const std::vector<NetworkTensor*>& tensors, const nvinfer1::ITensor* tensor) {
  return std::ranges::find(tensors, tensor) != tensors.end();
}

class Network final : public nvinfer1::INetworkDefinition {
 public:
  Network(Logger& logger, uint32_t flags) : state_(new NetworkState{logger}), flags_(flags) {
    // In version 8 that bit meant explicit precision.
    state_->is_strongly_typed =
        NV_TENSORRT_MAJOR >= 10 && getFlag(nvinfer1::NetworkDefinitionCreationFlag::kSTRONGLY_TYPED);
  }
  const std::shared_ptr<NetworkState>& state() const { return state_; }

  const char* getName() const noexcept override { return name_.c_str(); }
  void setName(const char* text) noexcept override { name_ = text_of(text); }
  int32_t getNbInputs() const noexcept override { return static_cast<int32_t>(state_->inputs.size()); }
  nvinfer1::ITensor* getInput(int32_t index) const noexcept override { return pointer_at(state_->inputs, index); }
  int32_t getNbOutputs() const noexcept override { return static_cast<int32_t>(state_->outputs.size()); }
  nvinfer1::ITensor* getOutput(int32_t index) const noexcept override { return pointer_at(state_->outputs, index); }
  int32_t getNbLayers() const noexcept override { return static_cast<int32_t>(state_->layers.size()); }
  nvinfer1::ILayer* getLayer(int32_t index) const noexcept override {
    return index >= 0 && index < getNbLayers() ? &state_->layers[index] : nullptr;
  }
  void markOutput(nvinfer1::ITensor& tensor) noexcept override {
    if (!holds(state_->outputs, &tensor))
      state_->outputs.push_back(state_->tensor(static_cast<NetworkTensor&>(tensor).onnx_name));
  }
  void unmarkOutput(nvinfer1::ITensor& tensor) noexcept override { std::erase(state_->outputs, &tensor); }
  bool getFlag(nvinfer1::NetworkDefinitionCreationFlag flag) const noexcept override {
    return (flags_ >> static_cast<uint32_t>(flag) & 1U) != 0;
  }

 private:
  std::shared_ptr<NetworkState> state_;
  uint32_t flags_;
  std::string name_ = "Unnamed Network 0";
};

class ParserError final : public nvonnxparser::IParserError {
 public:
  ParserError(ErrorCode code, std::string description) : code_(code), description_(std::move(description)) {}
  ErrorCode code() const noexcept override { return code_; }
  const char* desc() const noexcept override { return description_.c_str(); }

 private:
  ErrorCode code_;
  std::string description_;
};

void adopt(NetworkState& network, const Model& model) {
  const ModelReport report = describe(model);
  network.parsed = model;
  network.is_quantised = has_quantize_nodes(report);
  for (const TensorReport& output : report.outputs)
    network.outputs.emplace_back(network.tensor(output.name))->described = output;
  for (const TensorReport& input : report.inputs)
    network.inputs.emplace_back(network.tensor(input.name))->described = input;
  network.onnx_outputs = network.outputs;
  for (const NodeReport& node : report.nodes) network.layers.emplace_back(network, node);
}

class Parser final : public nvonnxparser::IParser {
 public:
  Parser(std::shared_ptr<NetworkState> network, Logger& logger) : network_(std::move(network)), logger_(logger) {}

  bool parse(const void* model, size_t size, const char* path) noexcept override {
    return read([&] {
      const std::filesystem::path folder = std::filesystem::path(text_of(path)).parent_path();
      return Model::from_bytes({static_cast<const char*>(model), size}, folder.empty() ? "." : folder.c_str());
    });
  }
  bool parseFromFile(const char* path, int /*verbosity*/) noexcept override {
    return read([&] { return Model::open(text_of(path)); });
  }
  int getNbErrors() const noexcept override { return static_cast<int>(errors_.size()); }
  const nvonnxparser::IParserError* getError(int index) const noexcept override {
    return index >= 0 && index < getNbErrors() ? &errors_[index] : nullptr;
  }
  void clearErrors() noexcept override { errors_.clear(); }

 private:
  template <class Open>
  bool read(const Open& open) noexcept {
    try {
      if (network_->parsed) refuse("this network already holds a model: create another network");
      const Model model = open();
      const std::vector<std::string> reasons = obstacles(model);
      for (const std::string& reason : reasons) fail(ErrorCode::kUNSUPPORTED_NODE, reason);
      if (reasons.empty()) adopt(*network_, model);
      return reasons.empty();
    } catch (const std::exception& error) {
      fail(ErrorCode::kMODEL_DESERIALIZE_FAILED, error.what());
      return false;
    }
  }

  void fail(ErrorCode code, const std::string& reason) {
    logger_.log(Logger::Severity::kERROR, errors_.emplace_back(code, in_tensorrt_terms(reason)).desc());
  }

  std::shared_ptr<NetworkState> network_;
  Logger& logger_;
  std::deque<ParserError> errors_;
};

}  // namespace

const TensorReport& NetworkTensor::report() const {
  if (!described) described = describe(network_.model(), Options().set("extra-output", onnx_name)).outputs.back();
  return *described;
}

DataType NetworkTensor::dtype() const {
  return new_type ? to_camshaft(*new_type, name) : io_type_for(report().dtype, NV_TENSORRT_MAJOR);
}

nvinfer1::Dims NetworkTensor::getDimensions() const noexcept {
  return attempt(network_.logger, kInvalidDims, [&] { return to_dims(shape()); });
}

void NetworkTensor::setDimensions(const nvinfer1::Dims& dimensions) noexcept {
  succeeds(network_.logger, [&] {
    if (!isNetworkInput()) refuse("'" + name + "' is not an input, so its shape cannot be set");
    new_shape = to_shape(dimensions);
  });
}

nvinfer1::DataType NetworkTensor::getType() const noexcept {
  return attempt(network_.logger, nvinfer1::DataType::kFLOAT, [&] { return to_tensorrt(dtype(), name); });
}

bool NetworkTensor::setDynamicRange(float min, float max) noexcept {
  if (min <= max) largest_value = std::max(std::abs(min), std::abs(max));
  return min <= max;
}

bool NetworkTensor::isNetworkInput() const noexcept { return holds(network_.inputs, this); }
bool NetworkTensor::isNetworkOutput() const noexcept { return holds(network_.outputs, this); }

NetworkLayer::NetworkLayer(NetworkState& network, const NodeReport& node)
    : onnx_name_(node.name), name_(node.name), type_(layer_type(node.op_type)) {
  for (const std::string& name : node.inputs) inputs_.push_back(name.empty() ? nullptr : network.tensor(name));
  for (const std::string& name : node.outputs) {
    if (!name.empty()) outputs_.push_back(network.tensor(name));
  }
}

const Model& NetworkState::model() const {
  if (!parsed) refuse("the network is empty: parse an ONNX model into it with nvonnxparser::createParser first");
  return *parsed;
}

nvinfer1::INetworkDefinition* create_network(Logger& logger, nvinfer1::NetworkDefinitionCreationFlags flags) {
  return new Network(logger, flags);
}

const std::shared_ptr<NetworkState>& state_of(const nvinfer1::INetworkDefinition& network) {
  return static_cast<const Network&>(network).state();
}

nvonnxparser::IParser* create_parser(nvinfer1::INetworkDefinition& network, Logger& logger) noexcept {
  return new (std::nothrow) Parser(state_of(network), logger);
}

}  // namespace camshaft::tensorrt
