// camshaft._native: the C++ API as plain functions on handles. The package's classes are written over it in Python.
#include "binding.h"
#include "errors.h"

// NOLINTNEXTLINE(readability-identifier-naming, bugprone-reserved-identifier): Python looks for this name.
NB_MODULE(_native, module) {
  using namespace camshaft::python;
  nb::set_leak_warnings(false);  // A program may well exit while a thread of its own holds an engine.
  translate_errors();
  bind_build(module);
  bind_run(module);
  bind_dlpack(module);
  bind_weights(module);
  bind_paths(module);
  bind_identities(module);
  bind_network(module);
  bind_batcher(module);
}
