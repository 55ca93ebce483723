// The weights among the arguments of a call from PyTorch. There are hundreds, and each call looks at them all.
#include <dlpack/dlpack.h>

#include "binding.h"
#include "camshaft/watch.h"
#include "paths.h"

namespace camshaft::python {
namespace {

// The start of DLPack's table of functions for its major version 1, which older releases of dlpack.h lack.
struct ExchangeTable {
  uint32_t major, minor;
  void* earlier;
  void* owning_functions[3];
  int (*describe)(void* array, DLTensor* tensor);
};

const ExchangeTable& exchange_table(nb::handle capsule) {
  const auto* table = static_cast<const ExchangeTable*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  if (table == nullptr) throw nb::python_error();
  if (table->major != 1 || table->describe == nullptr) throw Error(CAMSHAFT_UNSUPPORTED, "PyTorch's DLPack is too new");
  return *table;
}

// All of a tensor but its address and its elements. The stride of an axis of one element means nothing.
class Layout {
 public:
  explicit Layout(const DLTensor& tensor) : device_(tensor.device), type_(tensor.dtype) {
    axes_.reserve(tensor.ndim);
    for (int axis = 0; axis < tensor.ndim; ++axis) axes_.emplace_back(tensor.shape[axis], tensor.strides[axis]);
  }

  bool fits(const DLTensor& tensor) const {
    bool same = tensor.ndim == std::ssize(axes_) && tensor.dtype.code == type_.code &&
                tensor.dtype.bits == type_.bits && tensor.device.device_type == device_.device_type &&
                tensor.device.device_id == device_.device_id;
    for (int axis = 0; same && axis < tensor.ndim; ++axis) {
      const auto& [size, stride] = axes_[axis];
      same = tensor.shape[axis] == size && (size == 1 || tensor.strides[axis] == stride);
    }
    return same;
  }

  int64_t bytes() const {
    int64_t bytes = type_.bits / 8;
    for (const auto& [size, stride] : axes_) bytes *= size;
    return bytes;
  }

 private:
  DLDevice device_;
  DLDataType type_;
  std::vector<std::pair<int64_t, int64_t>> axes_;
};

// Dense tensors, at some places of a tuple.
class Weights {
 public:
  Weights(nb::handle table, const nb::tuple& arguments, std::vector<int> places)
      : table_(exchange_table(table)), places_(std::move(places)), addresses_(places_.size()) {
    for (const int place : places_) layouts_.emplace_back(describe(item_of(arguments, place)));
  }

  // Notes their addresses, and gives a stamp that stays the same while those do. 0 if one does not lie as at first.
  uint64_t find(const nb::tuple& arguments) {
    return find_by([&](int place) { return item_of(arguments, place); });
  }

  // The same, for the arguments at the ends of the paths.
  uint64_t find_along(Paths& paths, const nb::tuple& roots) {
    const std::span<const nb::handle> known = paths.remembered(roots);
    if (known.size() != places_.size()) return find(paths.follow(roots));
    return find_by([&](int place) { return known[place].ptr(); });
  }

  void feed(Context& context, int first_input, Memory memory) const {
    for (void* address : addresses_) context.set_address(first_input++, address, memory);
  }

  void start_look(const Device& device, Address stream) {
    if (!watch_) {
      std::vector<int64_t> bytes;
      for (const Layout& layout : layouts_) bytes.push_back(layout.bytes());
      watch_ = {detail::result_of<camshaft_watch*>(camshaft_watch_create, device.get(), bytes.data(),
                                                   static_cast<int32_t>(bytes.size())),
                camshaft_watch_destroy};
    }
    check(camshaft_watch_start(watch_.get(), addresses_.data(), stream));
  }

  // The places of those that have changed.
  std::vector<int> finish_look() {
    std::vector<uint8_t> flags(places_.size());
    check(camshaft_watch_finish(watch_.get(), flags.data()));
    std::vector<int> changed;
    for (size_t k = 0; k < flags.size(); ++k) {
      if (flags[k] != 0) changed.push_back(places_[k]);
    }
    return changed;
  }

 private:
  static PyObject* item_of(const nb::tuple& arguments, int place) { return PyTuple_GetItem(arguments.ptr(), place); }

  DLTensor describe(PyObject* array) const {
    DLTensor tensor;
    if (array == nullptr || table_.describe(array, &tensor) != 0) throw nb::python_error();
    return tensor;
  }

  template <class ArrayAt>
  uint64_t find_by(const ArrayAt& array_at) {
    for (size_t k = 0; k < places_.size(); ++k) {
      const DLTensor tensor = describe(array_at(places_[k]));
      if (!layouts_[k].fits(tensor)) return 0;
      void* address = static_cast<char*>(tensor.data) + tensor.byte_offset;
      if (std::exchange(addresses_[k], address) != address) ++stamp_;
    }
    return stamp_;
  }

  const ExchangeTable& table_;
  std::vector<int> places_;
  std::vector<Layout> layouts_;
  std::vector<void*> addresses_;
  uint64_t stamp_ = 1;
  std::shared_ptr<camshaft_watch> watch_;
};

}  // namespace

void bind_weights(nb::module_& module) {
  const nb::class_<Weights> weights_class(module, "Weights");
  module.def("weights_create", [](nb::handle table, const nb::tuple& arguments, std::vector<int> places) {
    return Weights(table, arguments, std::move(places));
  });
  module.def("weights_find", &Weights::find);
  module.def("weights_find_along", &Weights::find_along);
  module.def("weights_feed", &Weights::feed);
  module.def("weights_start_look", &Weights::start_look, kWithoutGil);
  module.def("weights_finish_look", &Weights::finish_look, kWithoutGil);
}

}  // namespace camshaft::python
