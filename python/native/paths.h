// Fetches the weights of a call from PyTorch out of their modules, and remembers them until a dictionary changes.
#pragma once

#include <span>

#include "binding.h"

namespace camshaft::python {

// The object's own dictionary, borrowed. Null if it has none.
PyObject* attributes_of(PyObject* object);

// A tree of look-ups. Its objects are numbered: first the roots, then the result of each step.
class Paths {
 public:
  using Step = std::tuple<size_t, bool, nb::object>;  // From which object, whether to an attribute or an item, which.

  Paths(size_t roots, std::vector<Step> steps, std::vector<size_t> ends)
      : root_count_(roots), steps_(std::move(steps)), ends_(std::move(ends)) {}

  // The objects at the ends.
  nb::tuple follow(const nb::tuple& roots);
  // The same, borrowed until any Python code runs. None unless they are known to be those of the last walk.
  std::span<const nb::handle> remembered(const nb::tuple& roots) const;

 private:
  struct Owner {
    PyObject* object;
    PyObject* attributes;
  };

  size_t root_count_;
  std::vector<Step> steps_;
  std::vector<size_t> ends_;

  // What the last walk found, if every step of it is watched. These hold no references, so that a model can be freed.
  std::vector<nb::handle> roots_, found_;
  std::vector<Owner> owners_;
  uint64_t changes_ = 0;
};

}  // namespace camshaft::python
