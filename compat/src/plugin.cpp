#include "plugin.h"

#include <algorithm>
#include <array>
#include <deque>
#include <memory>
#include <span>

#include "support.h"

namespace camshaft::tensorrt {
namespace {

using nvinfer1::DimensionOperation;
using nvinfer1::DynamicPluginTensorDesc;
using nvinfer1::IPluginCreator;
using nvinfer1::PluginField;
using nvinfer1::PluginFieldType;
using nvinfer1::PluginTensorDesc;

struct Destroy {
  void operator()(nvinfer1::IPluginV2* plugin) const { plugin->destroy(); }
};
using Plugin = std::unique_ptr<nvinfer1::IPluginV2DynamicExt, Destroy>;

Plugin adopt(nvinfer1::IPluginV2* made, const IPluginCreator& creator, const char* maker) {
  if (made == nullptr) refuse(std::string(maker) + " returned null");
  if (!made->isDynamicExt()) {
    made->destroy();
    refuse("only an IPluginV2DynamicExt can run; derive the plugin from that");
  }
  made->setPluginNamespace(creator.getPluginNamespace());
  return Plugin(static_cast<nvinfer1::IPluginV2DynamicExt*>(made));
}

template <class Body>
const char* failure_of(const Body& body) noexcept {
  static thread_local std::string message;
  try {
    body();
    return nullptr;
  } catch (const std::exception& error) {
    message = error.what();
    return message.c_str();
  }
}

class Expression final : public nvinfer1::IDimensionExpr {
 public:
  Expression(const camshaft_node* node, camshaft_size size) : node_(node), size_(size) {}
  camshaft_size size() const { return size_; }
  int64_t at(Bound bound) const { return camshaft_size_value(node_, size_, bound); }

  bool isConstant() const noexcept override { return size_ >= 0 && at(CAMSHAFT_BOUND_MIN) == at(CAMSHAFT_BOUND_MAX); }
  nvinfer1::Dims::Size getConstantValue() const noexcept override {
    return static_cast<nvinfer1::Dims::Size>(at(CAMSHAFT_BOUND_ANY));
  }

 private:
  const camshaft_node* node_;
  camshaft_size size_;
};

const Expression& expression_of(const nvinfer1::IDimensionExpr& expression) {
  return static_cast<const Expression&>(expression);
}

class ExpressionBuilder final : public nvinfer1::IExprBuilder {
 public:
  explicit ExpressionBuilder(camshaft_node* node) : node_(node) {}

  const Expression* wrap(camshaft_size size) { return &made_.emplace_back(node_, size); }
  const nvinfer1::IDimensionExpr* constant(nvinfer1::Dims::Size value) noexcept override { return wrap(number(value)); }
  const nvinfer1::IDimensionExpr* operation(DimensionOperation op, const nvinfer1::IDimensionExpr& first,
                                            const nvinfer1::IDimensionExpr& second) noexcept override {
    const camshaft_size a = expression_of(first).size();
    const camshaft_size b = expression_of(second).size();
    switch (op) {
      case DimensionOperation::kSUM: return wrap(combine(CAMSHAFT_SIZE_ADD, a, b));
      case DimensionOperation::kPROD: return wrap(combine(CAMSHAFT_SIZE_MULTIPLY, a, b));
      case DimensionOperation::kMAX: return wrap(combine(CAMSHAFT_SIZE_MAX, a, b));
      case DimensionOperation::kMIN: return wrap(combine(CAMSHAFT_SIZE_MIN, a, b));
      case DimensionOperation::kSUB: return wrap(combine(CAMSHAFT_SIZE_SUBTRACT, a, b));
      case DimensionOperation::kFLOOR_DIV: return wrap(combine(CAMSHAFT_SIZE_FLOOR_DIVIDE, a, b));
      case DimensionOperation::kCEIL_DIV: return wrap(combine(CAMSHAFT_SIZE_CEIL_DIVIDE, a, b));
      case DimensionOperation::kLESS: return wrap(less(a, b));
      case DimensionOperation::kEQUAL:
        return wrap(combine(CAMSHAFT_SIZE_SUBTRACT, number(1), combine(CAMSHAFT_SIZE_ADD, less(a, b), less(b, a))));
    }
    return wrap(-1);
  }

 private:
  camshaft_size number(int64_t value) { return camshaft_size_constant(node_, value); }
  camshaft_size combine(camshaft_size_op op, camshaft_size a, camshaft_size b) {
    return camshaft_size_combine(node_, op, a, b);
  }
  // b - a, clamped to 0 and 1.
  camshaft_size less(camshaft_size a, camshaft_size b) {
    return combine(CAMSHAFT_SIZE_MIN, number(1),
                   combine(CAMSHAFT_SIZE_MAX, number(0), combine(CAMSHAFT_SIZE_SUBTRACT, b, a)));
  }

  camshaft_node* node_;
  std::deque<Expression> made_;
};

constexpr std::pair<PluginFieldType, DataType> kFieldTypes[] = {
    {PluginFieldType::kFLOAT16, CAMSHAFT_FLOAT16}, {PluginFieldType::kFLOAT32, CAMSHAFT_FLOAT32},
    {PluginFieldType::kFLOAT64, CAMSHAFT_FLOAT64}, {PluginFieldType::kINT8, CAMSHAFT_INT8},
    {PluginFieldType::kINT16, CAMSHAFT_INT16},     {PluginFieldType::kINT32, CAMSHAFT_INT32},
    {PluginFieldType::kINT64, CAMSHAFT_INT64},     {PluginFieldType::kBF16, CAMSHAFT_BFLOAT16},
};

// Numbers take the type that the creator declares, or else 32 bits. `storage` keeps them.
PluginField field_for(const camshaft_attribute& attribute, PluginFieldType declared, std::vector<int64_t>& storage) {
  const auto length = static_cast<int32_t>(attribute.count);
  if (attribute.is_text != 0) return {attribute.name, attribute.data, PluginFieldType::kCHAR, length};
  const auto* type = std::ranges::find(kFieldTypes, declared, &std::pair<PluginFieldType, DataType>::first);
  if (type == std::end(kFieldTypes)) {
    return field_for(attribute,
                     attribute.dtype >= CAMSHAFT_FLOAT8_E4M3 ? PluginFieldType::kFLOAT32 : PluginFieldType::kINT32,
                     storage);
  }
  storage.resize(attribute.count);
  convert(storage.data(), type->second, attribute.data, attribute.dtype, attribute.count);
  return {attribute.name, storage.data(), declared, length};
}

// A creator that lists its fields gets only those.
Plugin create_for(IPluginCreator& creator, const camshaft_node* node) {
  const nvinfer1::PluginFieldCollection* names = creator.getFieldNames();
  const auto declared = names == nullptr ? std::span<const PluginField>() : std::span(names->fields, names->nbFields);
  std::vector<PluginField> fields;
  std::deque<std::vector<int64_t>> storage;
  for (int i = 0; const camshaft_attribute* attribute = camshaft_node_attribute(node, i); ++i) {
    const std::string name = attribute->name;
    const auto found = std::ranges::find(declared, name, [](const PluginField& field) { return text_of(field.name); });
    if (found == declared.end() && (!declared.empty() || name == "plugin_version" || name == "plugin_namespace"))
      continue;
    fields.push_back(field_for(*attribute, found == declared.end() ? PluginFieldType::kUNKNOWN : found->type,
                               storage.emplace_back()));
  }
  const nvinfer1::PluginFieldCollection collection{static_cast<int32_t>(fields.size()), fields.data()};
  return adopt(creator.createPlugin(camshaft_node_name(node), &collection), creator, "createPlugin");
}

// Where an axis has no limit, its typical size stands for the greatest.
DynamicPluginTensorDesc describe_range(const nvinfer1::DimsExprs& shape, nvinfer1::DataType type) {
  const auto at = [&](Bound bound) {
    Shape sizes;
    for (const nvinfer1::IDimensionExpr* size : std::span(shape.d, shape.nbDims)) {
      const int64_t value = expression_of(*size).at(bound);
      sizes.push_back(value < 0 && bound == CAMSHAFT_BOUND_MAX ? expression_of(*size).at(CAMSHAFT_BOUND_OPT) : value);
    }
    return to_dims(sizes);
  };
  return {{at(CAMSHAFT_BOUND_ANY), type, nvinfer1::TensorFormat::kLINEAR, 1},
          at(CAMSHAFT_BOUND_MIN),
          at(CAMSHAFT_BOUND_MAX),
          at(CAMSHAFT_BOUND_OPT)};
}

// The inputs of a node, and then its outputs, while it is being defined.
struct Operands {
  std::vector<nvinfer1::DimsExprs> shapes;
  std::vector<nvinfer1::DataType> types;
};

void add_input(Operands& operands, camshaft_node* node, int input, ExpressionBuilder& builder) {
  DataType dtype{};
  nvinfer1::DimsExprs shape{};
  std::array<camshaft_size, CAMSHAFT_MAX_RANK> sizes{};
  check(camshaft_node_input(node, input, &dtype, &shape.nbDims, sizes.data()));
  if (shape.nbDims > nvinfer1::Dims::MAX_DIMS)
    refuse("input " + std::to_string(input) + " has more axes than Dims holds");
  for (int axis = 0; axis < shape.nbDims; ++axis) shape.d[axis] = builder.wrap(sizes[axis]);
  operands.shapes.push_back(shape);
  operands.types.push_back(to_tensorrt(dtype, "input " + std::to_string(input)));
}

void declare_output(camshaft_node* node, const nvinfer1::DimsExprs& shape, nvinfer1::DataType type) {
  if (shape.nbDims < 0 || shape.nbDims > nvinfer1::Dims::MAX_DIMS)
    refuse("getOutputDimensions gave a rank outside 0 to 8");
  std::vector<camshaft_size> sizes(shape.nbDims);
  std::ranges::transform(std::span(shape.d, shape.nbDims), sizes.begin(), [](const nvinfer1::IDimensionExpr* size) {
    return size == nullptr ? -1 : expression_of(*size).size();
  });
  check(camshaft_node_add_output(node, to_camshaft(type, "an output"), shape.nbDims, sizes.data()));
}

void configure_for_ranges(nvinfer1::IPluginV2DynamicExt& plugin, const Operands& operands, int inputs, int outputs) {
  std::vector<DynamicPluginTensorDesc> ranges;
  std::vector<PluginTensorDesc> tensors;
  for (int i = 0; i < inputs + outputs; ++i)
    tensors.push_back(ranges.emplace_back(describe_range(operands.shapes[i], operands.types[i])).desc);
  for (int i = 0; i < inputs + outputs; ++i) {
    if (plugin.supportsFormatCombination(i, tensors.data(), inputs, outputs)) continue;
    refuse("supportsFormatCombination refuses linear " + std::string(dtype_name(to_camshaft(operands.types[i], ""))) +
           " at position " + std::to_string(i) + "; accept it, or put a Cast there in the model");
  }
  plugin.configurePlugin(ranges.data(), inputs, ranges.data() + inputs, outputs);
}

void define(IPluginCreator& creator, camshaft_node* node) {
  const Plugin plugin = create_for(creator, node);
  const int inputs = camshaft_node_input_count(node);
  const int outputs = std::max(plugin->getNbOutputs(), 0);
  ExpressionBuilder builder(node);
  Operands operands;
  for (int i = 0; i < inputs; ++i) add_input(operands, node, i, builder);
  for (int i = 0; i < outputs; ++i) {
    operands.shapes.push_back(plugin->getOutputDimensions(i, operands.shapes.data(), inputs, builder));
    operands.types.push_back(plugin->getOutputDataType(i, operands.types.data(), inputs));
    declare_output(node, operands.shapes.back(), operands.types.back());
  }
  configure_for_ranges(*plugin, operands, inputs, outputs);
  std::string state(plugin->getSerializationSize(), '\0');
  plugin->serialize(state.data());
  check(camshaft_node_set_state(node, state.data(), state.size()));
}

class Instance {
 public:
  Instance(IPluginCreator& creator, const void* state, size_t size)
      : plugin_(adopt(creator.deserializePlugin(creator.getPluginName(), state, size), creator, "deserializePlugin")) {
    if (const int code = plugin_->initialize(); code != 0) refuse("initialize returned " + std::to_string(code));
    plugin_->attachToContext(nullptr, nullptr, nullptr);
  }
  Instance(const Instance&) = delete;
  Instance& operator=(const Instance&) = delete;
  ~Instance() {
    plugin_->detachFromContext();
    plugin_->terminate();
  }

  int64_t configure(const camshaft_operands& operands) {
    tensors_.clear();
    std::vector<DynamicPluginTensorDesc> ranges;
    for (int i = 0; i < operands.input_count + operands.output_count; ++i) {
      const nvinfer1::Dims dims = to_dims(from_c_shape(at(operands, i).shape));
      tensors_.push_back({dims, to_tensorrt(at(operands, i).dtype, "an operand"), nvinfer1::TensorFormat::kLINEAR, 1});
      ranges.push_back({tensors_.back(), dims, dims, dims});
    }
    addresses_.resize(tensors_.size());
    const int inputs = operands.input_count;
    plugin_->configurePlugin(ranges.data(), inputs, ranges.data() + inputs, operands.output_count);
    return static_cast<int64_t>(
        plugin_->getWorkspaceSize(tensors_.data(), inputs, tensors_.data() + inputs, operands.output_count));
  }

  void run(const camshaft_operands& operands, void* workspace, Stream stream) {
    for (int i = 0; i < std::ssize(addresses_); ++i) addresses_[i] = at(operands, i).data;
    const int inputs = operands.input_count;
    const int code = plugin_->enqueue(tensors_.data(), tensors_.data() + inputs, addresses_.data(),
                                      addresses_.data() + inputs, workspace, static_cast<cudaStream_t>(stream));
    if (code != 0) refuse("enqueue returned " + std::to_string(code));
  }

 private:
  static const camshaft_operand& at(const camshaft_operands& operands, int place) {
    return place < operands.input_count ? operands.inputs[place] : operands.outputs[place - operands.input_count];
  }

  Plugin plugin_;
  std::vector<PluginTensorDesc> tensors_;
  std::vector<void*> addresses_;
};

}  // namespace

camshaft_custom_op custom_op_for(IPluginCreator& creator) {
  return {
      .struct_size = sizeof(camshaft_custom_op),
      .name = creator.getPluginName(),
      .version = creator.getPluginVersion(),
      .domain = creator.getPluginNamespace(),
      .user = &creator,
      .define =
          [](void* user, camshaft_node* node) {
            return failure_of([&] { define(*static_cast<IPluginCreator*>(user), node); });
          },
      .create =
          [](void* user, const void* state, size_t size, int32_t /*on_gpu*/, void** instance) {
            return failure_of([&] { *instance = new Instance(*static_cast<IPluginCreator*>(user), state, size); });
          },
      .configure =
          [](void* instance, const camshaft_operands* operands, int64_t* workspace_bytes) {
            return failure_of([&] { *workspace_bytes = static_cast<Instance*>(instance)->configure(*operands); });
          },
      .run =
          [](void* instance, const camshaft_operands* operands, void* workspace, Stream stream) {
            return failure_of([&] { static_cast<Instance*>(instance)->run(*operands, workspace, stream); });
          },
      .destroy = [](void* instance) { delete static_cast<Instance*>(instance); },
  };
}

}  // namespace camshaft::tensorrt
