// The wire format of onnx.proto. The numbers in each switch are that message's field numbers.
#include <algorithm>
#include <utility>

#include "base/error.h"
#include "onnx/import.h"
#include "onnx/model.h"
#include "onnx/wire.h"

namespace cam::onnx {
namespace {

using wire::bytes;
using wire::integer;
using wire::Reader;

std::string_view canonical_domain(std::string_view domain) { return domain == "ai.onnx" ? "" : domain; }

std::pair<std::string_view, std::string_view> parse_entry(std::string_view message) {
  std::pair<std::string_view, std::string_view> entry;
  for (Reader reader = wire::open(message); reader.next();) {
    switch (reader.tag()) {
      case 1: entry.first = bytes(reader); break;
      case 2: entry.second = bytes(reader); break;
      default: reader.skip();
    }
  }
  return entry;
}

void parse_opset(std::string_view message, Opsets& opsets) {
  std::string_view domain;
  int64_t version = 0;
  for (Reader reader = wire::open(message); reader.next();) {
    switch (reader.tag()) {
      case 1: domain = canonical_domain(bytes(reader)); break;
      case 2: version = integer(reader); break;
      default: reader.skip();
    }
  }
  opsets[domain] = std::max(opsets[domain], version);
}

void parse_external_entry(std::string_view message, TensorProto& tensor) {
  const auto [key, value] = parse_entry(message);
  if (key == "location") tensor.location = value;
  if (key == "offset") tensor.offset = value;
  if (key == "length") tensor.length = value;
}

TensorProto parse_tensor(std::string_view message) {
  TensorProto tensor{.message = message};
  for (Reader reader = wire::open(message); reader.next();) {
    switch (reader.tag()) {
      case 1: wire::integers(reader, [&](int64_t size) { tensor.sizes.push_back(size); }); break;
      case 2: tensor.type = static_cast<int>(integer(reader)); break;
      case 8: tensor.name = bytes(reader); break;
      case 9: tensor.raw = bytes(reader); break;
      case 13: parse_external_entry(bytes(reader), tensor); break;
      case 14: tensor.is_external = integer(reader) == 1; break;
      default: reader.skip();
    }
  }
  return tensor;
}

TensorProto parse_sparse_tensor(std::string_view message) {
  TensorProto tensor;
  tensor.sparse.resize(2);
  for (Reader reader = wire::open(message); reader.next();) {
    switch (reader.tag()) {
      case 1: tensor.sparse[0] = parse_tensor(bytes(reader)); break;
      case 2: tensor.sparse[1] = parse_tensor(bytes(reader)); break;
      case 3: wire::integers(reader, [&](int64_t size) { tensor.sizes.push_back(size); }); break;
      default: reader.skip();
    }
  }
  tensor.name = tensor.sparse[0].name;
  tensor.type = tensor.sparse[0].type;
  return tensor;
}

DeclaredAxis parse_axis(std::string_view message) {
  DeclaredAxis axis;
  for (Reader reader = wire::open(message); reader.next();) {
    switch (reader.tag()) {
      case 1: axis.size = std::max<int64_t>(integer(reader), -1); break;
      case 2: axis.name = bytes(reader); break;
      default: reader.skip();
    }
  }
  // Exporters write these for "unknown", so two axes that have one of them need not be equal.
  if (axis.name == "?" || axis.name == "-1" || axis.name == "None" || axis.name == "*") axis.name = {};
  return axis;
}

void parse_tensor_type(std::string_view message, ValueInfo& info) {
  for (Reader reader = wire::open(message); reader.next();) {
    if (reader.tag() == 1) {
      info.type = static_cast<int>(integer(reader));
    } else if (reader.tag() == 2) {
      info.axes.emplace();
      for (Reader shape = wire::open(bytes(reader)); shape.next(1);) info.axes->push_back(parse_axis(bytes(shape)));
    } else {
      reader.skip();
    }
  }
}

void parse_type(std::string_view message, ValueInfo& info) {
  for (Reader reader = wire::open(message); reader.next();) {
    switch (reader.tag()) {
      case 1: parse_tensor_type(bytes(reader), info); continue;
      case 4: info.kind = "sequence"; break;
      case 5: info.kind = "map"; break;
      case 8: info.kind = "sparse tensor"; break;
      case 9: info.kind = "optional value"; break;
      default: break;
    }
    reader.skip();
  }
}

ValueInfo parse_value_info(std::string_view message) {
  ValueInfo info;
  for (Reader reader = wire::open(message); reader.next();) {
    switch (reader.tag()) {
      case 1: info.name = bytes(reader); break;
      case 2: parse_type(bytes(reader), info); break;
      default: reader.skip();
    }
  }
  return info;
}

// Writers leave out a value that is zero or empty, so the declared type decides where there is one.
void settle_kind(Attribute& attribute, int64_t declared) {
  using Kind = Attribute::Kind;
  enum Declared : uint8_t { kFloat = 1, kInt = 2, kString = 3, kFloats = 6, kInts = 7, kStrings = 8 };
  if (declared == kFloat && attribute.numbers.empty()) attribute.numbers.push_back(0);
  if (declared == kInt && attribute.integers.empty()) attribute.integers.push_back(0);
  if (declared == kString && attribute.texts.empty()) attribute.texts.emplace_back();
  attribute.is_list = attribute.is_list || (declared >= kFloats && declared <= kStrings);
  if (attribute.graph) {
    attribute.kind = Kind::kGraph;
  } else if (attribute.tensor) {
    attribute.kind = Kind::kTensor;
  } else if (declared == kFloat || declared == kFloats || (declared == 0 && !attribute.numbers.empty())) {
    attribute.kind = Kind::kNumbers;
  } else if (declared == kInt || declared == kInts || (declared == 0 && !attribute.integers.empty())) {
    attribute.kind = Kind::kIntegers;
  } else if (declared == kStrings || !attribute.texts.empty()) {
    attribute.kind = Kind::kTexts;
  }
}

class Parser {
 public:
  explicit Parser(Model& model) : model_(&model) {}

  void parse_model() {
    for (Reader reader = wire::open(model_->bytes.text()); reader.next();) {
      switch (reader.tag()) {
        case 1: model_->ir_version = integer(reader); break;
        case 2: model_->producer.insert(0, bytes(reader)); break;
        case 3: append_version(bytes(reader)); break;
        case 7:
          model_->graph = parse_graph(bytes(reader), 0);
          model_->has_graph = true;
          break;
        case 8: parse_opset(bytes(reader), model_->opsets); break;
        case 14: model_->metadata.emplace_back(parse_entry(bytes(reader))); break;
        case 25: parse_function(bytes(reader)); break;
        default: reader.skip();
      }
    }
  }

 private:
  void append_version(std::string_view version) {
    if (!version.empty()) model_->producer.append(" ").append(version);
  }

  Attribute parse_attribute(std::string_view message, int depth) {
    Attribute attribute;
    int64_t declared = 0;
    for (Reader reader = wire::open(message); reader.next();) {
      attribute.is_list = attribute.is_list || (reader.tag() >= 7 && reader.tag() <= 9);
      switch (reader.tag()) {
        case 1: attribute.name = bytes(reader); break;
        case 2:
        case 7: wire::floats(reader, [&](float value) { attribute.numbers.push_back(value); }); break;
        case 3:
        case 8: wire::integers(reader, [&](int64_t value) { attribute.integers.push_back(value); }); break;
        case 4:
        case 9: attribute.texts.push_back(bytes(reader)); break;
        case 5: attribute.tensor = std::make_shared<TensorProto>(parse_tensor(bytes(reader))); break;
        case 6: attribute.graph = std::make_shared<GraphProto>(parse_graph(bytes(reader), depth + 1)); break;
        case 20: declared = integer(reader); break;
        case 21: attribute.reference = bytes(reader); break;
        case 22: attribute.tensor = std::make_shared<TensorProto>(parse_sparse_tensor(bytes(reader))); break;
        default: reader.skip();
      }
    }
    settle_kind(attribute, declared);
    return attribute;
  }

  NodeProto parse_node(std::string_view message, int depth) {
    if (model_->node_count == kMaxNodes) {
      fail(ErrorKind::kUnsupported, "{} has more than {} nodes, which is the limit", model_->name, kMaxNodes);
    }
    NodeProto node{.source = static_cast<int32_t>(model_->node_count++)};
    for (Reader reader = wire::open(message); reader.next();) {
      switch (reader.tag()) {
        case 1: node.inputs.push_back(bytes(reader)); break;
        case 2: node.outputs.push_back(bytes(reader)); break;
        case 3: node.name = bytes(reader); break;
        case 4: node.op_type = bytes(reader); break;
        case 5: node.attributes.push_back(parse_attribute(bytes(reader), depth)); break;
        case 7: node.domain = canonical_domain(bytes(reader)); break;
        case 8: node.overload = bytes(reader); break;
        default: reader.skip();
      }
    }
    if (node.name.empty()) node.name = str("{}_{}", node.op_type, node.source);
    return node;
  }

  GraphProto parse_graph(std::string_view message, int depth) {
    if (depth > kMaxNesting) {
      fail(ErrorKind::kUnsupported, "{} nests its If, Loop or Scan subgraphs more than {} deep, which is the limit",
           model_->name, kMaxNesting);
    }
    GraphProto graph;
    const auto add_initializer = [&](TensorProto tensor) {
      const std::string_view name = tensor.name;
      graph.initializers.insert_or_assign(name, std::move(tensor));
    };
    for (Reader reader = wire::open(message); reader.next();) {
      switch (reader.tag()) {
        case 1: graph.nodes.push_back(parse_node(bytes(reader), depth)); break;
        case 2: graph.name = bytes(reader); break;
        case 5: add_initializer(parse_tensor(bytes(reader))); break;
        case 11: graph.inputs.push_back(parse_value_info(bytes(reader))); break;
        case 12: graph.outputs.push_back(parse_value_info(bytes(reader))); break;
        case 15: add_initializer(parse_sparse_tensor(bytes(reader))); break;
        default: reader.skip();
      }
    }
    return graph;
  }

  void parse_function(std::string_view message) {
    Function function;
    for (Reader reader = wire::open(message); reader.next();) {
      switch (reader.tag()) {
        case 1: function.name = bytes(reader); break;
        case 4: function.body.inputs.push_back({.name = bytes(reader)}); break;
        case 5: function.body.outputs.push_back({.name = bytes(reader)}); break;
        case 7: function.body.nodes.push_back(parse_node(bytes(reader), 0)); break;
        case 9: parse_opset(bytes(reader), function.opsets); break;
        case 10: function.domain = canonical_domain(bytes(reader)); break;
        case 11: function.defaults.push_back(parse_attribute(bytes(reader), 0)); break;
        case 13: function.overload = bytes(reader); break;
        default: reader.skip();
      }
    }
    std::string key = function_key(function.domain, function.name, function.overload);
    model_->functions.insert_or_assign(std::move(key), std::move(function));
  }

  Model* model_;
};

}  // namespace

Damage parse_fields(Model& model) {
  try {
    Parser(model).parse_model();
    return Damage::kNone;
  } catch (const protozero::end_of_buffer_exception&) {
    return Damage::kTruncated;
  } catch (const protozero::exception&) {
    return Damage::kMalformed;
  }
}

}  // namespace cam::onnx
