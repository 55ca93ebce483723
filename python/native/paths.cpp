#include "paths.h"

#include <dlfcn.h>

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

nb::tuple tuple_of(std::span<const nb::handle> objects) {
  auto tuple = nb::steal<nb::tuple>(PyTuple_New(std::ssize(objects)));
  if (!tuple) throw nb::python_error();
  Py_ssize_t place = 0;
  for (const nb::handle object : objects) PyTuple_SetItem(tuple.ptr(), place++, object.inc_ref().ptr());
  return tuple;
}

}  // namespace

PyObject* attributes_of(PyObject* object) {
  const nb::object attributes = nb::steal(PyObject_GenericGetDict(object, nullptr));
  if (!attributes) PyErr_Clear();
  return attributes.ptr();
}

// Each object is looked at only once the one that holds it is known to hold it still.
std::span<const nb::handle> Paths::remembered(const nb::tuple& roots) const {
  bool holds = !found_.empty() && changes_ == dictionary_changes;
  for (size_t k = 0; holds && k < root_count_; ++k) holds = roots[k].is(roots_[k]);
  for (size_t k = 0; holds && k < owners_.size(); ++k)
    holds = attributes_of(owners_[k].object) == owners_[k].attributes;
  return std::span(found_).first(holds ? found_.size() : 0);
}

nb::tuple Paths::follow(const nb::tuple& roots) {
  if (const std::span<const nb::handle> known = remembered(roots); !known.empty()) return tuple_of(known);
  const uint64_t changes = dictionary_changes;
  std::vector<nb::object> reached;
  std::vector<Owner> owners;
  reached.reserve(root_count_ + steps_.size());
  for (size_t k = 0; k < root_count_; ++k) reached.push_back(roots[k]);
  bool is_watched = true;
  for (const auto& [from, is_attribute, key] : steps_) {
    PyObject* object = reached.at(from).ptr();
    reached.push_back(nb::steal((is_attribute ? PyObject_GetAttr : PyObject_GetItem)(object, key.ptr())));
    if (!reached.back()) throw nb::python_error();
    if (!is_watched) continue;
    PyObject* dictionary = is_attribute ? attributes_of(object) : object;
    is_watched = dictionary != nullptr && PyDict_Check(dictionary) &&
                 PyDict_GetItemWithError(dictionary, key.ptr()) == reached.back().ptr() && watch(dictionary);
    if (is_attribute && (owners.empty() || owners.back().object != object)) owners.push_back({object, dictionary});
    PyErr_Clear();
  }
  std::vector<nb::handle> found;
  for (const size_t end : ends_) found.push_back(reached.at(end));
  roots_.assign(reached.begin(), reached.begin() + static_cast<ptrdiff_t>(root_count_));
  found_ = is_watched ? found : std::vector<nb::handle>();
  owners_ = std::move(owners);
  changes_ = changes;
  return tuple_of(found);
}

void bind_paths(nb::module_& module) {
  const nb::class_<Paths> paths_class(module, "Paths");
  module.def("paths_create", [](size_t roots, std::vector<Paths::Step> steps, std::vector<size_t> ends) {
    return Paths(roots, std::move(steps), std::move(ends));
  });
  module.def("paths_follow", &Paths::follow);
}

}  // namespace camshaft::python
