// Notices when one of a model's modules is given another class or dictionary, which no watcher of dictionaries does.
#include <algorithm>

#include "paths.h"

namespace camshaft::python {
namespace {

// It keeps nothing alive, so that a model can be freed.
class Identities {
 public:
  // For each module, whether its dictionary matters too.
  explicit Identities(const std::vector<std::tuple<nb::handle, bool>>& modules) {
    for (const auto& [object, with_attributes] : modules) {
      const nb::object forget = nb::cpp_function(
          [entries = entries_, k = entries_->size()](nb::handle /*reference*/) { (*entries)[k].object = nullptr; });
      references_.emplace_back(object, forget);
      entries_->push_back(
          {object.ptr(), Py_TYPE(object.ptr()), with_attributes ? attributes_of(object.ptr()) : nullptr});
    }
  }

  bool hold() const {
    return std::ranges::all_of(*entries_, [](const Entry& entry) {
      if (entry.object == nullptr) return true;
      return Py_TYPE(entry.object) == entry.type &&
             (entry.attributes == nullptr || attributes_of(entry.object) == entry.attributes);
    });
  }

 private:
  struct Entry {
    PyObject* object;  // Null once it has been freed.
    const PyTypeObject* type;
    const PyObject* attributes;
  };

  std::shared_ptr<std::vector<Entry>> entries_ = std::make_shared<std::vector<Entry>>();
  std::vector<nb::weakref> references_;
};

}  // namespace

void bind_identities(nb::module_& module) {
  const nb::class_<Identities> identities_class(module, "Identities");
  module.def("identities_create",
             [](const std::vector<std::tuple<nb::handle, bool>>& modules) { return Identities(modules); });
  module.def("identities_hold", &Identities::hold);
}

}  // namespace camshaft::python
