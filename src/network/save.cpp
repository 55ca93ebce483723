#include "network/save.h"

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "network/from_model.h"
#include "network/inference.h"
#include "network/to_model.h"
#include "network/upgrade.h"
#include "onnx/weights.h"
#include "onnx/write.h"

namespace cam::network {
namespace {

// Protocol buffers stop at 2 GiB, and the graph needs room too.
constexpr int64_t kMostInlineBytes = int64_t{15} << 27;

// The oldest version of the format that allows the opset, and functions.
int64_t ir_version_for(int64_t opset) {
  constexpr int64_t kOldest = 8;
  constexpr int64_t kFirstOpsets[] = {19, 21, 23, 24, 25};
  return kOldest + std::ranges::count_if(kFirstOpsets, [&](int64_t first) { return opset >= first; });
}

void check_attributes(const Network& network) {
  for (Id id = 0; id < network.node_count(); ++id) {
    const Node& node = network.node(id);
    for (const Attribute& attribute : node.attributes) {
      if (attribute.kind != Attribute::Kind::kOther || !attribute.reference.empty()) continue;
      fail(ErrorKind::kUnsupported, "node '{}' ({}): its attribute '{}' is of a kind that cannot be saved", node.name,
           node.op_type, attribute.name);
    }
  }
}

// An operator that is not registered here may be known where the file is read, so its results may stay untyped.
std::optional<Declaration> output_type(Inference& inference, Id tensor) {
  try {
    return inference.declaration(tensor);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kUnsupported) throw;
    return {};
  }
}

onnx::ModelHandle complete(const onnx::ModelHandle& given, const onnx::CustomResolver& resolve_custom) {
  Network network;
  add_model(network, given);
  check_attributes(network);
  Inference inference(network, resolve_custom);
  const int64_t opset = upgrade(network, inference);

  Exporter exporter(network);
  const std::shared_ptr<onnx::Model> model = exporter.model();
  model->opsets[""] = opset;
  model->ir_version = std::max(model->ir_version, ir_version_for(opset));
  const Ids& outputs = network.graph(kMainGraph).outputs;
  for (size_t place = 0; place < outputs.size(); ++place) {
    model->graph.outputs[place] = exporter.value_info(outputs[place], output_type(inference, outputs[place]));
  }
  return model;
}

bool fits_one_file(const onnx::Model& model) {
  int64_t bytes = 0;
  for_each_tensor(model, [&](const onnx::TensorProto& tensor) { bytes += stored_bytes(tensor); });
  return bytes <= kMostInlineBytes;
}

void save_with_data(const onnx::Model& model, const std::string& path) {
  constexpr char kPadding[64] = {};
  const std::string location = std::filesystem::path(path + ".data").filename().string();
  std::vector<std::string_view> pieces;
  int64_t end = 0;
  const std::string file = onnx::write_model(model, [&](std::string_view bytes) {
    const int64_t offset = round_up(end, std::ssize(kPadding));
    pieces.insert(pieces.end(), {{kPadding, static_cast<size_t>(offset - end)}, bytes});
    end = offset + std::ssize(bytes);
    return onnx::ExternalPlace{location, offset};
  });
  write_file_atomically(path + ".data", pieces);
  write_file_atomically(path, {file});
}

}  // namespace

std::string serialise(const onnx::ModelHandle& model, const onnx::CustomResolver& resolve_custom) {
  if (!fits_one_file(*model)) {
    fail(ErrorKind::kUnsupported, "the weights of {} are more than an ONNX file can hold; save it to a path",
         model->name);
  }
  return onnx::write_model(*complete(model, resolve_custom));
}

void save(const onnx::ModelHandle& model, const onnx::CustomResolver& resolve_custom, const std::string& path,
          std::span<const UsedFile> sources) {
  check_destination(path, sources);
  if (fits_one_file(*model)) {
    write_file_atomically(path, {serialise(model, resolve_custom)});
  } else {
    check_destination(path + ".data", sources);
    save_with_data(*complete(model, resolve_custom), path);
  }
}

}  // namespace cam::network
