// Fetches the weights of a call from PyTorch out of their modules, and remembers them until a dictionary changes.
#include <dlfcn.h>

#include "binding.h"

namespace camshaft::python {
namespace {

uint64_t dictionary_changes = 0;  // Of all that are watched, their ends included. The GIL guards it.

int count_change(int /*event*/, PyObject* /*dictionary*/, PyObject* /*key*/, PyObject* /*value*/) {
  ++dictionary_changes;
  return 0;
}

// Python's watchers are outside its stable interface, and there is room for only a few. False if there is none.
bool watch(PyObject* dictionary) {
  static const auto add = reinterpret_cast<int (*)(decltype(&count_change))>(dlsym(RTLD_DEFAULT, "PyDict_AddWatcher"));
  static const auto start = reinterpret_cast<int (*)(int, PyObject*)>(dlsym(RTLD_DEFAULT, "PyDict_Watch"));
  static const int watcher = add != nullptr && start != nullptr ? add(count_change) : -1;
  return watcher >= 0 && start(watcher, dictionary) == 0;
}

// A tree of look-ups. Its objects are numbered: first the roots, then the result of each step.
class Paths {
 public:
  using Step = std::tuple<size_t, bool, nb::object>;  // From which object, whether to an attribute or an item, which.

  Paths(size_t roots, std::vector<Step> steps, std::vector<size_t> ends)
      : roots_(roots), steps_(std::move(steps)), ends_(std::move(ends)) {}

  // The objects at the ends.
  nb::tuple follow(const nb::tuple& roots) {
    if (still_holds(roots)) return at_ends(found_);
    const uint64_t changes = dictionary_changes;
    std::vector<nb::object> found;
    std::vector<Owner> owners;
    found.reserve(roots_ + steps_.size());
    for (size_t k = 0; k < roots_; ++k) found.push_back(roots[k]);
    bool is_watched = true;
    for (const auto& [from, is_attribute, key] : steps_) {
      PyObject* object = found.at(from).ptr();
      found.push_back(nb::steal((is_attribute ? PyObject_GetAttr : PyObject_GetItem)(object, key.ptr())));
      if (!found.back()) throw nb::python_error();
      if (!is_watched) continue;
      PyObject* dictionary = is_attribute ? attributes_of(object) : object;
      is_watched = dictionary != nullptr && PyDict_Check(dictionary) &&
                   PyDict_GetItemWithError(dictionary, key.ptr()) == found.back().ptr() && watch(dictionary);
      if (is_attribute) owners.push_back({object, dictionary});
      PyErr_Clear();
    }
    found_.assign(found.begin(), is_watched ? found.end() : found.begin());
    owners_ = std::move(owners);
    changes_ = changes;
    return at_ends(found);
  }

 private:
  struct Owner {
    PyObject* object;
    PyObject* attributes;
  };

  static PyObject* attributes_of(PyObject* object) {
    const nb::object attributes = nb::steal(PyObject_GenericGetDict(object, nullptr));
    if (!attributes) PyErr_Clear();
    return attributes.ptr();
  }

  // Each object is looked at only once the one that holds it is known to hold it still.
  bool still_holds(const nb::tuple& roots) const {
    bool holds = !found_.empty() && changes_ == dictionary_changes;
    for (size_t k = 0; holds && k < roots_; ++k) holds = roots[k].is(found_[k]);
    for (size_t k = 0; holds && k < owners_.size(); ++k)
      holds = attributes_of(owners_[k].object) == owners_[k].attributes;
    return holds;
  }

  template <class Object>
  nb::tuple at_ends(const std::vector<Object>& found) const {
    auto ends = nb::steal<nb::tuple>(PyTuple_New(std::ssize(ends_)));
    if (!ends) throw nb::python_error();
    Py_ssize_t place = 0;
    for (const size_t end : ends_) PyTuple_SetItem(ends.ptr(), place++, found.at(end).inc_ref().ptr());
    return ends;
  }

  size_t roots_;
  std::vector<Step> steps_;
  std::vector<size_t> ends_;

  // What the last walk found, if every step of it is watched. These hold no references, so that a model can be freed.
  std::vector<nb::handle> found_;
  std::vector<Owner> owners_;
  uint64_t changes_ = 0;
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
