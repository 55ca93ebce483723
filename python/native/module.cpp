// camshaft._native: the C++ API as plain functions on capsules. The package's classes are written over it in Python.
#include "binding.h"

namespace camshaft::python {

void raise(camshaft_status status, const char* message) {
  try {
    const Object errors = own(PyImport_ImportModule("camshaft.errors"));
    const Object error = own(
        PyObject_CallMethod(errors.get(), "_from_status", "iO", static_cast<int>(status), to_python(message).get()));
    PyErr_SetObject(own(PyObject_Type(error.get())).get(), error.get());
  } catch (const PythonError& error) {
    error.restore();
  }
}

PyObject* guarded(Invoke invoke, PyObject* const* objects, Py_ssize_t count) {
  try {
    return invoke(objects, count).release();
  } catch (const PythonError& error) {
    error.restore();
  } catch (const Error& error) {
    raise(error.status(), error.what());
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    raise(CAMSHAFT_INTERNAL_ERROR, error.what());
  }
  return nullptr;
}

namespace {

std::vector<PyMethodDef> all_functions() {
  std::vector<PyMethodDef> all;
  for (const auto& part : {build_functions(), run_functions(), dlpack_functions(), batcher_functions()}) {
    all.insert(all.end(), part.begin(), part.end());
  }
  all.push_back({});
  return all;
}

}  // namespace
}  // namespace camshaft::python

// NOLINTNEXTLINE(readability-identifier-naming, bugprone-reserved-identifier): Python looks for this name.
PyMODINIT_FUNC PyInit__native() {
  static std::vector<PyMethodDef> functions = camshaft::python::all_functions();
  static PyModuleDef module = {PyModuleDef_HEAD_INIT, "camshaft._native", nullptr, -1, functions.data()};
  return PyModule_Create(&module);
}
