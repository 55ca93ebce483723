// Reads ONNX models, for a network or for a refit.
#pragma once

#include <deque>

#include "NvOnnxParserEnums.h"
#include "building/refitter.h"
#include "layers/network.h"

namespace camshaft::tensorrt {

struct ParserError {
  nvonnxparser::ErrorCode code;
  std::string description;
  int node = -1;  // Its place in the model.
  std::string node_name, op_type;
};

// A run of nodes between those that are refused.
struct Partition {
  Shape nodes;
  bool is_supported = false;
};

// Its calls log what is wrong, and add it to `errors`.
class ModelReader {
 public:
  explicit ModelReader(Client owner) : client(std::move(owner)) {}
  ModelReader(const ModelReader&) = delete;
  ModelReader& operator=(const ModelReader&) = delete;
  virtual ~ModelReader() = default;

  // External weights are sought beside `path`, or without it in the working directory.
  bool load(std::string_view bytes, const std::string& path);
  bool load_file(const std::string& path);
  // Copies the bytes in place of the model's own.
  bool load_initializer(const std::string& name, std::string_view bytes);
  // Uses the model that was loaded.
  bool finish();

  Client client;
  std::deque<ParserError> errors;

 protected:
  virtual bool use(const Model& model) = 0;
  void fail(ParserError error, camshaft_status status);

 private:
  bool recording(nvonnxparser::ErrorCode code, const std::function<bool()>& body);

  std::optional<Model> model_;
  std::shared_ptr<camshaft_network> edited_;  // The model, once an initializer has been given.
};

class Parser final : public ModelReader {
 public:
  Parser(Client owner, std::shared_ptr<NetworkDefinition> network)
      : ModelReader(std::move(owner)), network_(std::move(network)) {}

  static bool supports_operator(const std::string& op_type);
  NetworkTensor* layer_output(const std::string& node, int64_t index) const;

  uint32_t flags = nv::impl::bit(nvonnxparser::OnnxParserFlag::kNATIVE_INSTANCENORM);
  std::vector<Partition> partitions;  // Of the latest model.

 private:
  bool use(const Model& model) override;

  std::shared_ptr<NetworkDefinition> network_;
};

class ParserRefitter final : public ModelReader {
 public:
  ParserRefitter(Client owner, std::shared_ptr<Refitter> refitter)
      : ModelReader(std::move(owner)), refitter_(std::move(refitter)) {}

 private:
  bool use(const Model& model) override;

  std::shared_ptr<Refitter> refitter_;
};

}  // namespace camshaft::tensorrt
