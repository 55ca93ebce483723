// Turns C++ functions into Python ones, on CPython's limited API, so that one wheel serves every later Python.
#pragma once

#include <Python.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>
#include <typeinfo>
#include <utility>
#include <vector>

#include "camshaft/camshaft.hpp"

namespace camshaft::python {

class HoldGil {
 public:
  HoldGil() : state_(PyGILState_Ensure()) {}
  HoldGil(const HoldGil&) = delete;
  HoldGil& operator=(const HoldGil&) = delete;
  ~HoldGil() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_;
};

class ReleaseGil {
 public:
  ReleaseGil() : state_(PyEval_SaveThread()) {}
  ReleaseGil(const ReleaseGil&) = delete;
  ReleaseGil& operator=(const ReleaseGil&) = delete;
  // Python ends a daemon thread that wakes during shutdown by unwinding it from here.
  ~ReleaseGil() noexcept(false) { PyEval_RestoreThread(state_); }

 private:
  PyThreadState* state_;
};

// A reference that any thread may copy or drop, with or without the GIL.
using Shared = std::shared_ptr<PyObject>;

inline Shared share(PyObject* owned) {
  return {owned, [](PyObject* object) {
            if (object == nullptr || Py_IsInitialized() == 0) return;
            const HoldGil gil;
            Py_DecRef(object);
          }};
}

// Takes over the exception that Python has raised, and carries it through C++.
class PythonError : public std::exception {
 public:
  PythonError() {
    PyObject* type = nullptr;
    PyObject* value = nullptr;
    PyObject* traceback = nullptr;
    PyErr_Fetch(&type, &value, &traceback);
    type_ = share(type);
    value_ = share(value);
    traceback_ = share(traceback);
  }
  void restore() const {
    PyErr_Restore(Py_XNewRef(type_.get()), Py_XNewRef(value_.get()), Py_XNewRef(traceback_.get()));
  }

 private:
  Shared type_, value_, traceback_;
};

struct DropReference {
  void operator()(PyObject* object) const { Py_DecRef(object); }
};

// A reference that is used only under the GIL.
using Object = std::unique_ptr<PyObject, DropReference>;

inline Object own(PyObject* result) {
  if (result == nullptr) throw PythonError();
  return Object(result);
}

// The bytes of anything that has the buffer protocol and is contiguous.
class BytesView {
 public:
  explicit BytesView(PyObject* object) : buffer_(new Py_buffer{}) {
    if (PyObject_GetBuffer(object, buffer_.get(), PyBUF_SIMPLE) != 0) throw PythonError();
  }
  void* data() const { return buffer_->buf; }
  std::string_view view() const { return {static_cast<const char*>(data()), static_cast<size_t>(buffer_->len)}; }

 private:
  struct Release {
    void operator()(Py_buffer* buffer) const {
      PyBuffer_Release(buffer);
      delete buffer;
    }
  };
  std::unique_ptr<Py_buffer, Release> buffer_;
};

// A result that becomes `bytes` rather than `str`.
struct Bytes {
  std::string data;
};

// Any other class travels in a capsule that owns it.
template <class T>
struct Convert {
  static T& from(PyObject* object) {
    void* pointer = PyCapsule_GetPointer(object, typeid(T).name());
    if (pointer == nullptr) throw PythonError();
    return *static_cast<T*>(pointer);
  }
  static Object to(T value) {
    auto held = std::make_unique<T>(std::move(value));
    Object capsule = own(PyCapsule_New(held.get(), typeid(T).name(), [](PyObject* object) {
      delete static_cast<T*>(PyCapsule_GetPointer(object, typeid(T).name()));
    }));
    std::ignore = held.release();
    return capsule;
  }
};

template <class T>
Object to_python(T&& value) {
  return Convert<std::decay_t<T>>::to(std::forward<T>(value));
}

template <class T>
requires std::is_integral_v<T> || std::is_enum_v<T>
struct Convert<T> {
  static T from(PyObject* object) {
    const int64_t value = PyLong_AsLongLong(object);
    if (value == -1 && PyErr_Occurred() != nullptr) throw PythonError();
    if (sizeof(T) < sizeof(value) && !std::in_range<int32_t>(value)) {
      throw Error(CAMSHAFT_INVALID_ARGUMENT, std::to_string(value) + " is out of range");
    }
    return static_cast<T>(value);
  }
  static Object to(T value) {
    return own(std::is_same_v<T, bool> ? PyBool_FromLong(value) : PyLong_FromLongLong(static_cast<int64_t>(value)));
  }
};

// Addresses and streams are integers, or objects that convert to one, as PyCUDA's and cuda-python's do.
template <>
struct Convert<void*> {
  static void* from(PyObject* object) {
    if (object == Py_None) return nullptr;
    void* pointer = PyLong_Check(object) ? PyLong_AsVoidPtr(object)
                                         : PyLong_AsVoidPtr(own(PyObject_CallMethod(object, "__int__", nullptr)).get());
    if (pointer == nullptr && PyErr_Occurred() != nullptr) throw PythonError();
    return pointer;
  }
  static Object to(void* pointer) { return own(PyLong_FromVoidPtr(pointer)); }
};

// Names and paths need not be valid UTF-8, so stray bytes make the round trip as surrogates.
template <>
struct Convert<std::string> {
  static std::string from(PyObject* object) {
    std::string text(BytesView(own(PyUnicode_AsEncodedString(object, "utf-8", "surrogateescape")).get()).view());
    if (text.find('\0') != std::string::npos) throw Error(CAMSHAFT_INVALID_ARGUMENT, "a name holds a zero byte");
    return text;
  }
  static Object to(std::string_view text) {
    return own(PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "surrogateescape"));
  }
};

template <>
struct Convert<const char*> {
  static Object to(const char* text) { return Convert<std::string>::to(text == nullptr ? "" : text); }
};

template <>
struct Convert<BytesView> {
  static BytesView from(PyObject* object) { return BytesView(object); }
};

inline Object bytes_object(std::string_view bytes) {
  return own(PyBytes_FromStringAndSize(bytes.data(), static_cast<Py_ssize_t>(bytes.size())));
}

template <>
struct Convert<Bytes> {
  static Object to(const Bytes& bytes) { return bytes_object(bytes.data); }
};

template <>
struct Convert<Buffer> {
  static Object to(const Buffer& buffer) { return bytes_object(buffer.view()); }
};

template <>
struct Convert<Shared> {
  static Shared from(PyObject* object) { return share(Py_NewRef(object)); }
};

template <>
struct Convert<PyObject*> {
  static PyObject* from(PyObject* borrowed) { return borrowed; }
};

template <>
struct Convert<Object> {
  static Object to(Object object) { return object; }
};

template <class T>
struct Convert<std::optional<T>> {
  static std::optional<T> from(PyObject* object) {
    return object == Py_None ? std::nullopt : std::optional<T>(Convert<T>::from(object));
  }
};

template <class T>
struct Convert<std::vector<T>> {
  static std::vector<T> from(PyObject* object) {
    const Object items = own(PyTuple_Check(object) ? Py_NewRef(object) : PySequence_Tuple(object));
    const Py_ssize_t count = PyTuple_Size(items.get());
    std::vector<T> values;
    values.reserve(count);
    for (Py_ssize_t i = 0; i < count; ++i) values.push_back(Convert<T>::from(PyTuple_GetItem(items.get(), i)));
    return values;
  }
  static Object to(const std::vector<T>& values) {
    Object items = own(PyTuple_New(std::ssize(values)));
    for (Py_ssize_t i = 0; i < std::ssize(values); ++i) PyTuple_SetItem(items.get(), i, to_python(values[i]).release());
    return items;
  }
};

template <class... T>
struct Convert<std::tuple<T...>> {
  static std::tuple<T...> from(PyObject* object) {
    if (PyTuple_Size(object) != sizeof...(T)) {
      PyErr_Format(PyExc_TypeError, "expected a tuple of %zu items", sizeof...(T));
      throw PythonError();
    }
    return [&]<size_t... kPlace>(std::index_sequence<kPlace...>) {
      return std::tuple<T...>(Convert<T>::from(PyTuple_GetItem(object, kPlace))...);
    }
    (std::index_sequence_for<T...>());
  }
  static Object to(const std::tuple<T...>& values) {
    return std::apply([](const T&... value) { return own(PyTuple_Pack(sizeof...(T), to_python(value).get()...)); },
                      values);
  }
};

// The caller holds the GIL.
template <class... Args>
Object call(const Shared& function, Args&&... arguments) {
  return own(PyObject_CallFunctionObjArgs(function.get(), to_python(std::forward<Args>(arguments)).get()..., nullptr));
}

// Raises camshaft.errors' class for the status.
void raise(camshaft_status status, const char* message);

enum class Gil : uint8_t { kHold, kRelease };

template <auto function, Gil gil, class Result, class... Args>
struct Caller {
  template <size_t... kPlace>
  static auto convert([[maybe_unused]] PyObject* const* objects, std::index_sequence<kPlace...> /*places*/) {
    return std::tuple<decltype(Convert<std::decay_t<Args>>::from(nullptr))...>{
        Convert<std::decay_t<Args>>::from(objects[kPlace])...};
  }

  static Object invoke(PyObject* const* objects, Py_ssize_t count) {
    if (count != sizeof...(Args)) {
      PyErr_Format(PyExc_TypeError, "expected %zu arguments, not %zd", sizeof...(Args), count);
      throw PythonError();
    }
    auto arguments = convert(objects, std::index_sequence_for<Args...>());
    const auto run = [&]() -> Result {
      if constexpr (gil == Gil::kHold) {
        return std::apply(function, arguments);
      } else {
        const ReleaseGil released;
        return std::apply(function, arguments);
      }
    };
    // A reference is only a setter returning its own object.
    if constexpr (std::is_void_v<Result> || std::is_reference_v<Result>) {
      run();
      return own(Py_NewRef(Py_None));
    } else {
      return to_python(run());
    }
  }
};

// Only their result types are used: they take a function's type apart. A method's object is its first argument.
template <auto function, Gil gil, class Result, class... Args>
Caller<function, gil, Result, Args...> caller_for(Result (*)(Args...));
template <auto function, Gil gil, class Result, class Class, class... Args>
Caller<function, gil, Result, Class, Args...> caller_for(Result (Class::*)(Args...));
template <auto function, Gil gil, class Result, class Class, class... Args>
Caller<function, gil, Result, Class, Args...> caller_for(Result (Class::*)(Args...) const);

using Invoke = Object (*)(PyObject* const* objects, Py_ssize_t count);
// Turns whatever `invoke` throws into a Python exception.
PyObject* guarded(Invoke invoke, PyObject* const* objects, Py_ssize_t count);

template <auto function, Gil gil = Gil::kHold>
PyMethodDef define(const char* name) {
  const auto entry = +[](PyObject* /*module*/, PyObject* const* objects, Py_ssize_t count) {
    return guarded(decltype(caller_for<function, gil>(function))::invoke, objects, count);
  };
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(entry)), METH_FASTCALL, nullptr};
}

// Each file of the module lists its functions.
std::vector<PyMethodDef> build_functions();
std::vector<PyMethodDef> run_functions();
std::vector<PyMethodDef> dlpack_functions();
std::vector<PyMethodDef> batcher_functions();

}  // namespace camshaft::python
