// Fetches the weights of a call from PyTorch out of their modules, several times as quickly as Python's bytecode.
#include "binding.h"

namespace camshaft::python {
namespace {

// A tree of look-ups. Its objects are numbered: first the roots, then the result of each step.
class Paths {
 public:
  using Step = std::tuple<size_t, bool, nb::object>;  // From which object, whether to an attribute or an item, which.

  Paths(size_t roots, std::vector<Step> steps, std::vector<size_t> ends)
      : roots_(roots), steps_(std::move(steps)), ends_(std::move(ends)) {}

  // The objects at the ends.
  nb::tuple follow(const nb::tuple& roots) const {
    std::vector<nb::object> found;
    found.reserve(roots_ + steps_.size());
    for (size_t k = 0; k < roots_; ++k) found.push_back(roots[k]);
    for (const auto& [from, is_attribute, key] : steps_) {
      PyObject* next = (is_attribute ? PyObject_GetAttr : PyObject_GetItem)(found.at(from).ptr(), key.ptr());
      if (next == nullptr) throw nb::python_error();
      found.push_back(nb::steal(next));
    }
    auto ends = nb::steal<nb::tuple>(PyTuple_New(std::ssize(ends_)));
    if (!ends) throw nb::python_error();
    Py_ssize_t place = 0;
    for (const size_t end : ends_) PyTuple_SetItem(ends.ptr(), place++, found.at(end).inc_ref().ptr());
    return ends;
  }

 private:
  size_t roots_;
  std::vector<Step> steps_;
  std::vector<size_t> ends_;
};

}  // namespace

void bind_paths(nb::module_& module) {
  const nb::class_<Paths> paths_class(module, "Paths");
  module.def("paths_create", [](size_t roots, std::vector<Paths::Step> steps, std::vector<size_t> ends) {
    return Paths(roots, std::move(steps), std::move(ends));
  });
  module.def("paths_follow", &Paths::follow);
}

}  // namespace camshaft::python
