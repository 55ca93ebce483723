#include "cpp/plugins.h"

#include <algorithm>
#include <deque>

#include "cpp/support.h"
#include "plugins/allocator.h"

namespace camshaft::tensorrt {
namespace {

using nv::DynamicPluginTensorDesc;
using nv::PluginTensorDesc;
using nv::PluginVersion;
using Types = std::vector<nv::DataType>;

constexpr nv::TensorFormat kLinear = nv::TensorFormat::kLINEAR;

template <class T>
T* required(T* made, const char* maker) {
  if (made == nullptr) refuse(std::string(maker) + " returned null");
  return made;
}

class Expression final : public nv::IDimensionExpr {
 public:
  Expression(const SizeBuilder& sizes, camshaft_size given) : size(given), sizes_(sizes) {}
  bool isConstant() const noexcept override { return sizes_.value(size) >= 0; }
  nv::Dims::Size getConstantValue() const noexcept override { return static_cast<nv::Dims::Size>(sizes_.value(size)); }
  bool isSizeTensor() const noexcept override { return sizes_.is_written(size); }

  const camshaft_size size;

 private:
  const SizeBuilder& sizes_;
};

class ExpressionBuilder final : public nv::IExprBuilder {
 public:
  using Expr = nv::IDimensionExpr;

  explicit ExpressionBuilder(SizeBuilder& sizes) : sizes_(sizes) {}

  const Expr* constant(nv::Dims::Size value) noexcept override { return wrap(sizes_.constant(value)); }
  const Expr* operation(nv::DimensionOperation op, const Expr& first, const Expr& second) noexcept override {
    return wrap(sizes_.operation(op, size_of(&first), size_of(&second)));
  }
  const Expr* declareSizeTensor(int32_t output, const Expr& /*typical*/, const Expr& upper) noexcept override {
    return wrap(sizes_.written_to(output, size_of(&upper)));
  }

  std::vector<nv::DimsExprs> wrap(const std::vector<Sizes>& shapes) {
    std::vector<nv::DimsExprs> all;
    for (const Sizes& shape : shapes) {
      all.push_back({static_cast<int32_t>(shape.size()), {}});
      std::ranges::transform(shape, all.back().d, [&](camshaft_size size) { return wrap(size); });
    }
    return all;
  }
  static Sizes unwrap(const nv::DimsExprs& shape) {
    if (shape.nbDims < 0 || shape.nbDims > nv::Dims::MAX_DIMS) refuse("it gave an output a rank outside 0 to 8");
    Sizes sizes(shape.nbDims);
    std::ranges::transform(shape.d, shape.d + shape.nbDims, sizes.begin(), size_of);
    return sizes;
  }

 private:
  static camshaft_size size_of(const Expr* expression) {
    return expression == nullptr ? -1 : static_cast<const Expression*>(expression)->size;
  }
  const Expr* wrap(camshaft_size size) { return &made_.emplace_back(sizes_, size); }

  SizeBuilder& sizes_;
  std::deque<Expression> made_;
};

// A plugin's tensors, as its methods take them.
struct Descriptions {
  Descriptions() = default;
  explicit Descriptions(const PluginTensors& tensors, bool hides_batch = false)
      : inputs(tensors.input_count), outputs(tensors.output_count()) {
    const auto dims = [&](const Shape& shape) {
      return to_dims(Shape(shape.begin() + (hides_batch ? 1 : 0), shape.end()));
    };
    for (const PluginTensor& tensor : tensors.all) {
      plain.push_back({dims(tensor.shape), tensor.type, kLinear, 1});
      ranges.push_back({plain.back(), dims(tensor.min), dims(tensor.max), dims(tensor.opt)});
    }
  }

  std::vector<PluginTensorDesc> plain;
  std::vector<DynamicPluginTensorDesc> ranges;
  int inputs = 0, outputs = 0;
};

PluginVersion kind_of(const nv::IPluginV2& plugin) {
  return plugin.isDynamicExt() ? PluginVersion::kV2_DYNAMICEXT
                               : static_cast<PluginVersion>(plugin.getTensorRTVersion() >> 24);
}

std::shared_ptr<Plugin> adopt(nv::IPluginV2* made, const char* maker);

// What the four kinds of IPluginV2 have alike.
class PluginV2 : public CodedPlugin {
 public:
  explicit PluginV2(nv::IPluginV2* owned) : plugin_(owned), kind_(kind_of(*owned)) {}
  PluginV2(const PluginV2&) = delete;
  PluginV2& operator=(const PluginV2&) = delete;
  ~PluginV2() override {
    if (is_started_ && kind_ != PluginVersion::kV2) as<nv::IPluginV2Ext>().detachFromContext();
    if (is_started_) plugin_->terminate();
    plugin_->destroy();
  }

  PluginId id() const override {
    return {text_of(plugin_->getPluginType()), text_of(plugin_->getPluginVersion()),
            text_of(plugin_->getPluginNamespace())};
  }
  int output_count() const override { return plugin_->getNbOutputs(); }
  std::shared_ptr<Plugin> clone() override { return adopt(plugin_->clone(), "clone"); }
  void* object() const override { return plugin_; }
  bool has_int64() const override { return NV_TENSORRT_MAJOR >= 10; }
  Types output_types(const Types& inputs) override {
    Types types(output_count(), inputs.empty() ? nv::DataType::kFLOAT : inputs[0]);
    for (int output = 0; kind_ != PluginVersion::kV2 && output < std::ssize(types); ++output) {
      types[output] =
          as<nv::IPluginV2Ext>().getOutputDataType(output, inputs.data(), static_cast<int32_t>(inputs.size()));
    }
    return types;
  }
  void start() override {
    require_success(plugin_->initialize(), "initialize");
    is_started_ = true;
    if (kind_ != PluginVersion::kV2) as<nv::IPluginV2Ext>().attachToContext(nullptr, nullptr, &plugin_allocator());
  }

 protected:
  template <class Kind>
  Kind& as() const {
    return static_cast<Kind&>(*plugin_);
  }
  std::string serialized() const {
    std::string state(plugin_->getSerializationSize(), '\0');
    plugin_->serialize(state.data());
    return state;
  }

  nv::IPluginV2* plugin_;
  PluginVersion kind_;

 private:
  bool is_started_ = false;
};

// The kinds before DynamicExt see shapes without the batch, even where it is explicit, and all else must be fixed.
class FixedPlugin final : public PluginV2 {
 public:
  using PluginV2::PluginV2;

  std::vector<Sizes> output_shapes(const std::vector<Sizes>& inputs, const std::vector<Sizes>& /*shape_inputs*/,
                                   SizeBuilder& sizes) override {
    std::vector<nv::Dims> given;
    for (const Sizes& input : inputs) {
      Shape shape;
      for (size_t axis = 1; axis < input.size(); ++axis) shape.push_back(sizes.value(input[axis]));
      if (input.empty() || element_count(shape) < 0)
        refuse("only the batch of its inputs may vary: for more, derive it from IPluginV2DynamicExt");
      given.push_back(to_dims(shape));
    }
    if (inputs.empty()) refuse("it needs an input, for its batch");
    std::vector<Sizes> outputs(output_count(), {inputs[0][0]});
    for (int output = 0; output < std::ssize(outputs); ++output) {
      for (const int64_t size :
           to_shape(plugin_->getOutputDimensions(output, given.data(), static_cast<int32_t>(given.size())))) {
        outputs[output].push_back(sizes.constant(size));
      }
    }
    return outputs;
  }

  bool supports(int position, const PluginTensors& tensors) override {
    const Descriptions all(tensors, true);
    if (kind_ == PluginVersion::kV2_IOEXT)
      return as<nv::IPluginV2IOExt>().supportsFormatCombination(position, all.plain.data(), all.inputs, all.outputs);
    const nv::DataType type = all.plain[position].type;
    if (type == nv::DataType::kINT32 && kind_ == PluginVersion::kV2_EXT) return true;
    const auto first = std::ranges::find_if(
        all.plain, [](const PluginTensorDesc& tensor) { return tensor.type != nv::DataType::kINT32; });
    return (first == all.plain.end() || type == first->type) && plugin_->supportsFormat(type, kLinear);
  }

  std::string configure(const PluginTensors& tensors) override {
    const Descriptions all(tensors, true);
    const auto most = static_cast<int32_t>(tensors.all[0].max[0]);
    std::vector<nv::Dims> dims;
    Types types;
    for (const PluginTensorDesc& tensor : all.plain) dims.push_back(tensor.dims), types.push_back(tensor.type);
    const auto none = std::make_unique<bool[]>(dims.size());
    if (kind_ == PluginVersion::kV2_IOEXT) {
      as<nv::IPluginV2IOExt>().configurePlugin(all.plain.data(), all.inputs, &all.plain[all.inputs], all.outputs);
    } else if (kind_ == PluginVersion::kV2_EXT) {
      as<nv::IPluginV2Ext>().configurePlugin(dims.data(), all.inputs, &dims[all.inputs], all.outputs, types.data(),
                                             &types[all.inputs], none.get(), none.get(), kLinear, most);
    } else {
      plugin_->configureWithFormat(dims.data(), all.inputs, &dims[all.inputs], all.outputs, types[0], kLinear, most);
    }
    return serialized();
  }

  int64_t set_shapes(const PluginTensors& tensors) override {
    batch_ = static_cast<int32_t>(tensors.all.at(0).shape.at(0));
    return static_cast<int64_t>(plugin_->getWorkspaceSize(batch_));
  }
  void enqueue(void* const* inputs, void* const* outputs, void* workspace, Stream stream) override {
    auto** addresses = const_cast<void**>(outputs);  // As version 7 takes them.
    require_success(plugin_->enqueue(batch_, inputs, addresses, workspace, static_cast<cudaStream_t>(stream)),
                    "enqueue");
  }

 private:
  int32_t batch_ = 0;
};

class DynamicPlugin final : public PluginV2 {
 public:
  using PluginV2::PluginV2;

  std::vector<Sizes> output_shapes(const std::vector<Sizes>& inputs, const std::vector<Sizes>& /*shape_inputs*/,
                                   SizeBuilder& sizes) override {
    ExpressionBuilder builder(sizes);
    const std::vector<nv::DimsExprs> given = builder.wrap(inputs);
    std::vector<Sizes> outputs;
    for (int output = 0; output < output_count(); ++output) {
      outputs.push_back(ExpressionBuilder::unwrap(
          own().getOutputDimensions(output, given.data(), static_cast<int32_t>(given.size()), builder)));
    }
    return outputs;
  }
  bool supports(int position, const PluginTensors& tensors) override {
    const Descriptions all(tensors);
    return own().supportsFormatCombination(position, all.plain.data(), all.inputs, all.outputs);
  }
  std::string configure(const PluginTensors& tensors) override {
    describe(tensors);
    return serialized();
  }
  int64_t set_shapes(const PluginTensors& tensors) override {
    describe(tensors);
    return static_cast<int64_t>(
        own().getWorkspaceSize(all_.plain.data(), all_.inputs, &all_.plain[all_.inputs], all_.outputs));
  }
  void enqueue(void* const* inputs, void* const* outputs, void* workspace, Stream stream) override {
    require_success(own().enqueue(all_.plain.data(), &all_.plain[all_.inputs], inputs, outputs, workspace,
                                  static_cast<cudaStream_t>(stream)),
                    "enqueue");
  }

 private:
  nv::IPluginV2DynamicExt& own() const { return as<nv::IPluginV2DynamicExt>(); }
  void describe(const PluginTensors& tensors) {
    all_ = Descriptions(tensors);
    own().configurePlugin(all_.ranges.data(), all_.inputs, &all_.ranges[all_.inputs], all_.outputs);
  }

  Descriptions all_;
};

std::shared_ptr<Plugin> adopt(nv::IPluginV2* made, const char* maker) {
  if (required(made, maker)->isDynamicExt()) return std::make_shared<DynamicPlugin>(made);
  return std::make_shared<FixedPlugin>(made);
}

class ResourceContext final : public nv::IPluginResourceContext {
 public:
  nv::IGpuAllocator* getGpuAllocator() const noexcept override { return &plugin_allocator(); }
  nv::IErrorRecorder* getErrorRecorder() const noexcept override { return nullptr; }
};

class CppPluginV3 final : public PluginV3 {
 public:
  explicit CppPluginV3(nv::IPluginV3* owned, PluginV3State state = {}) : PluginV3(std::move(state)), plugin_(owned) {
    const nv::IPluginCapability* core = plugin_->getCapabilityInterface(nv::PluginCapabilityType::kCORE);
    if (core != nullptr && text_of(core->getInterfaceInfo().kind) == "PLUGIN_V3ONE_SAFE_CORE") decline(kNoSafePlugins);
  }

  PluginId id() const override {
    const auto& core = capability<nv::IPluginV3OneCore>(nv::PluginCapabilityType::kCORE);
    return {text_of(core.getPluginName()), text_of(core.getPluginVersion()), text_of(core.getPluginNamespace())};
  }
  int output_count() const override { return building().getNbOutputs(); }
  std::shared_ptr<Plugin> clone() override {
    return std::make_shared<CppPluginV3>(required(plugin_->clone(), "clone"), state());
  }
  void* object() const override { return plugin_.get(); }

  std::vector<Sizes> output_shapes(const std::vector<Sizes>& inputs, const std::vector<Sizes>& shape_inputs,
                                   SizeBuilder& sizes) override {
    ExpressionBuilder builder(sizes);
    const std::vector<nv::DimsExprs> given = builder.wrap(inputs);
    const std::vector<nv::DimsExprs> values = builder.wrap(shape_inputs);
    std::vector<nv::DimsExprs> found(output_count());
    require_success(building().getOutputShapes(given.data(), count(given), values.data(), count(values), found.data(),
                                               count(found), builder),
                    "getOutputShapes");
    std::vector<Sizes> outputs(found.size());
    std::ranges::transform(found, outputs.begin(), ExpressionBuilder::unwrap);
    return outputs;
  }
  Types output_types(const Types& inputs) override {
    Types types(output_count());
    require_success(building().getOutputDataTypes(types.data(), count(types), inputs.data(), count(inputs)),
                    "getOutputDataTypes");
    return types;
  }
  bool supports(int position, const PluginTensors& tensors) override {
    const Descriptions all(tensors);
    return building().supportsFormatCombination(position, all.ranges.data(), all.inputs, all.outputs);
  }
  void enqueue(void* const* inputs, void* const* outputs, void* workspace, Stream stream) override {
    require_success(running().enqueue(all_.plain.data(), &all_.plain[all_.inputs], inputs, outputs, workspace,
                                      static_cast<cudaStream_t>(stream)),
                    "enqueue");
  }

 private:
  template <class List>
  static int32_t count(const List& list) {
    return static_cast<int32_t>(list.size());
  }
  template <class Capability>
  Capability& capability(nv::PluginCapabilityType type) const {
    return *static_cast<Capability*>(required(plugin_->getCapabilityInterface(type), "getCapabilityInterface"));
  }
  nv::IPluginV3OneBuild& building() const {
    return capability<nv::IPluginV3OneBuild>(nv::PluginCapabilityType::kBUILD);
  }
  nv::IPluginV3OneRuntime& running() const {
    return capability<nv::IPluginV3OneRuntime>(nv::PluginCapabilityType::kRUNTIME);
  }

  void configure_ranges(const PluginTensors& tensors) override {
    const Descriptions all(tensors);
    require_success(building().configurePlugin(all.ranges.data(), all.inputs, &all.ranges[all.inputs], all.outputs),
                    "configurePlugin");
  }
  int64_t workspace_for(const PluginTensors& tensors) override {
    const Descriptions all(tensors);
    return static_cast<int64_t>(
        building().getWorkspaceSize(all.ranges.data(), all.inputs, &all.ranges[all.inputs], all.outputs));
  }
  std::vector<int32_t> tactics() override {
    std::vector<int32_t> valid(std::max(building().getNbTactics(), 0));
    if (!valid.empty()) require_success(building().getValidTactics(valid.data(), count(valid)), "getValidTactics");
    return valid;
  }
  int alias_of(int output) override { return building().getAliasedInput(output); }
  std::vector<OwnedField> fields_to_keep() override {
    const nv::PluginFieldCollection* fields = running().getFieldsToSerialize();
    return fields == nullptr ? std::vector<OwnedField>()
                             : std::vector<OwnedField>(fields->fields, fields->fields + fields->nbFields);
  }
  void attach() override {
    nv::IPluginV3* attached = required(running().attachToContext(&resources_), "attachToContext");
    if (attached != plugin_.get()) plugin_.reset(attached);
  }
  void set_tactic(int32_t tactic) override { require_success(running().setTactic(tactic), "setTactic"); }
  void change_shapes(const PluginTensors& tensors) override {
    all_ = Descriptions(tensors);
    require_success(running().onShapeChange(all_.plain.data(), all_.inputs, &all_.plain[all_.inputs], all_.outputs),
                    "onShapeChange");
  }

  ResourceContext resources_;
  std::unique_ptr<nv::IPluginV3> plugin_;
  Descriptions all_;
};

class CppCreator final : public Creator {
 public:
  explicit CppCreator(nv::IPluginCreatorInterface& given) : creator(given) {}

  PluginId id() const override {
    const auto of = [](const auto& own) {
      return PluginId{text_of(own.getPluginName()), text_of(own.getPluginVersion()), text_of(own.getPluginNamespace())};
    };
    return is_v3() ? of(v3()) : of(v2());
  }
  bool is_v3() const override { return creator.isV3One(); }
  const void* object() const override { return &creator; }
  Fields field_names() override {
    const nv::PluginFieldCollection* names = is_v3() ? v3().getFieldNames() : v2().getFieldNames();
    return names == nullptr || names->fields == nullptr ? Fields()
                                                        : Fields(names->fields, std::max(names->nbFields, 0));
  }
  std::shared_ptr<Plugin> create(const std::string& name, Fields fields) override {
    const nv::PluginFieldCollection collection{static_cast<int32_t>(fields.size()), fields.data()};
    if (!is_v3()) return named(v2().createPlugin(name.c_str(), &collection), "createPlugin");
    return std::make_shared<CppPluginV3>(
        required(v3().createPlugin(name.c_str(), &collection, nv::TensorRTPhase::kBUILD), "createPlugin"));
  }
  std::shared_ptr<Plugin> restore(std::string_view bytes) override {
    if (!is_v3())
      return named(v2().deserializePlugin(v2().getPluginName(), bytes.data(), bytes.size()), "deserializePlugin");
    PluginV3State state = PluginV3State::unpack(bytes);
    const std::vector<nv::PluginField> fields = state.views();
    const nv::PluginFieldCollection collection{static_cast<int32_t>(fields.size()), fields.data()};
    nv::IPluginV3* made =
        required(v3().createPlugin(v3().getPluginName(), &collection, nv::TensorRTPhase::kRUNTIME), "createPlugin");
    return std::make_shared<CppPluginV3>(made, std::move(state));
  }

  nv::IPluginCreatorInterface& creator;

 private:
  nv::IPluginCreator& v2() const { return static_cast<nv::IPluginCreator&>(creator); }
  nv::IPluginCreatorV3One& v3() const { return static_cast<nv::IPluginCreatorV3One&>(creator); }
  std::shared_ptr<Plugin> named(nv::IPluginV2* made, const char* maker) const {
    required(made, maker)->setPluginNamespace(v2().getPluginNamespace());
    return adopt(made, maker);
  }
};

}  // namespace

// Programs pass on what a creator returned without looking, so the reference may be null.
std::shared_ptr<Plugin> copy_of(nv::IPluginV2* plugin) {
  const std::shared_ptr<Plugin> behind = plugin_behind(*required(plugin, "the plugin's creator"));
  return behind ? behind->clone() : adopt(plugin->clone(), "clone");
}

std::shared_ptr<Plugin> copy_of(nv::IPluginV3* plugin) {
  const std::shared_ptr<Plugin> behind = plugin_behind(*required(plugin, "the plugin's creator"));
  return behind ? behind->clone() : std::make_shared<CppPluginV3>(required(plugin->clone(), "clone"));
}

std::shared_ptr<Creator> creator_for(nv::IPluginCreatorInterface& creator) {
  return std::make_shared<CppCreator>(creator);
}

nv::IPluginCreatorInterface* own_creator(const Creator& creator) {
  const auto* own = dynamic_cast<const CppCreator*>(&creator);
  return own == nullptr ? nullptr : &own->creator;
}

}  // namespace camshaft::tensorrt
