// The enumerations, and the callbacks that every object has.
#include "NvOnnxParserEnums.h"
#include "core/rules.h"
#include "errors.h"
#include "python/binding.h"

namespace camshaft::tensorrt {
namespace {

// From the table's text: "kFIRST, kSAME = kFIRST, kSECOND".
template <class Enumeration>
void bind_enumeration(nb::module_& module, const char* name, std::string_view values) {
  nb::enum_<Enumeration> bound(module, name);
  int number = -1;
  for (size_t start = 0; start != std::string_view::npos;) {
    const size_t end = values.find(',', start);
    const std::string_view entry = values.substr(start + 1, end - start - 1);
    number += entry.find('=') == std::string_view::npos ? 1 : 0;
    bound.value(std::string(entry.substr(0, entry.find(' '))).c_str(), static_cast<Enumeration>(number));
    start = values.find_first_not_of(", ", end);
  }
}

void bind_enumerations(nb::module_& module) {
  // In Python the plain name is the parser's.
  const auto renamed = [](const char* name) { return std::string_view(name) == "ErrorCode" ? "ErrorCodeTRT" : name; };
#define CAMSHAFT_ENUM(Name, ...) bind_enumeration<nv::Name>(module, renamed(#Name), #__VA_ARGS__);
#include "NvInferEnumTable.inc"
#define CAMSHAFT_ENUM(Name, ...) bind_enumeration<nvonnxparser::Name>(module, #Name, #__VA_ARGS__);
  CAMSHAFT_PARSER_ENUMS(CAMSHAFT_ENUM)
#undef CAMSHAFT_ENUM
  nb::enum_<LogLevel>(module, "Severity", nb::is_arithmetic())
      .value("INTERNAL_ERROR", LogLevel::kINTERNAL_ERROR)
      .value("ERROR", LogLevel::kERROR)
      .value("WARNING", LogLevel::kWARNING)
      .value("INFO", LogLevel::kINFO)
      .value("VERBOSE", LogLevel::kVERBOSE);
  nb::enum_<nv::impl::Feature>(module, "Feature")
      .value("ALGORITHM_SELECTOR", nv::impl::Feature::kAlgorithmSelector)
      .value("BUILD_ROUTES", nv::impl::Feature::kBuildRoutes)
      .value("CAFFE", nv::impl::Feature::kCaffe)
      .value("DEBUG_TENSORS", nv::impl::Feature::kDebugTensors)
      .value("EDITING_TIMING_CACHES", nv::impl::Feature::kEditingTimingCaches)
      .value("REFITTING_RANGES", nv::impl::Feature::kRefittingRanges)
      .value("SERIALIZED_PLUGINS", nv::impl::Feature::kSerializedPlugins)
      .value("SEVERAL_DEVICES", nv::impl::Feature::kSeveralDevices)
      .value("UFF", nv::impl::Feature::kUff);
}

// For the callbacks that have no way to fail what called them. An exception is printed.
template <class Body>
void call_alone(const char* what, const Body& body) noexcept {
  if (Py_IsInitialized() == 0) return;
  const HoldGil gil;
  try {
    body();
  } catch (nb::python_error& error) {
    error.discard_as_unraisable(what);
  }
}

class PythonLogger final : public nv::ILogger {
 public:
  explicit PythonLogger(nb::handle logger) : logger_(logger) {}
  void log(Severity severity, const char* message) override {
    call_alone("the logger", [&] {
      if (const nb::object logger = logger_.get(); !logger.is_none())
        logger.attr("log")(severity, std::string(message));
    });
  }

 private:
  Weak logger_;
};

// Only report_error is ever called.
class PythonRecorder final : public nv::IErrorRecorder {
 public:
  explicit PythonRecorder(nb::handle recorder) : recorder_(recorder) {}
  bool reportError(nv::ErrorCode code, ErrorDesc description) noexcept override {
    call_alone("the error recorder", [&] { recorder_.get().attr("report_error")(code, std::string(description)); });
    return true;
  }
  int32_t getNbErrors() const noexcept override { return 0; }
  nv::ErrorCode getErrorCode(int32_t) const noexcept override { return nv::ErrorCode::kSUCCESS; }
  ErrorDesc getErrorDesc(int32_t) const noexcept override { return ""; }
  bool hasOverflowed() const noexcept override { return false; }
  void clear() noexcept override {}
  RefCount incRefCount() noexcept override { return 1; }
  RefCount decRefCount() noexcept override { return 1; }

 private:
  Shared recorder_;
};

class PythonAllocator final : public nv::IGpuAllocator {
 public:
  explicit PythonAllocator(nb::handle allocator) : allocator_(allocator) {}
  void* allocate(uint64_t size, uint64_t alignment, nv::AllocatorFlags flags) override {
    const HoldGil gil;
    return nb::cast<Address>(allocator_.get().attr("allocate")(size, alignment, flags));
  }
  void free(void* memory) override {
    call_alone("the allocator", [&] { allocator_.get().attr("deallocate")(Address(memory)); });
  }

 private:
  Shared allocator_;
};

void bind_client(nb::module_& module) {
  nb::class_<Version>(module, "Version").def(nb::new_(&Version::parse)).def_ro("major", &Version::major);
  nb::class_<Client>(module, "Client")
      .def(nb::new_([](const Version& version, nb::handle logger) {
        return Client(version, wording::Reader::kTensorRtPython, std::make_shared<PythonLogger>(logger));
      }))
      .def_ro("version", &Client::version)
      .def("make_latest", &make_latest)
      .def("choose_dla_core", &Client::choose_dla_core)
      .def("lacks", [](const Client& client,
                       nv::impl::Feature feature) { return client.succeeds([&] { decline(reason_for(feature)); }); })
      .def(
          "set_recorder",
          [](Client& client, nb::handle recorder) {
            client.recorder = recorder.is_none() ? nullptr : std::make_shared<PythonRecorder>(recorder);
          },
          nb::arg("recorder").none())
      .def(
          "set_allocator", [](Client& client, nb::handle allocator) { client.allocator = gpu_allocator(allocator); },
          nb::arg("allocator").none());
  nb::class_<nv::Weights>(module, "Weights")
      .def(nb::new_([](nv::DataType type, Address values, int64_t count) {
        return nv::Weights{type, values, count};
      }))
      .def_ro("type", &nv::Weights::type)
      .def_prop_ro("values", [](const nv::Weights& weights) { return Address(weights.values); })
      .def_ro("count", &nv::Weights::count);
  module.def("reason_for", &reason_for);
  module.def("bytes_of", &bytes_of);
  module.def("number_in", &number_in);
  module.def("to_version", &to_version);
  module.def("from_version", &from_version);
}

}  // namespace

std::shared_ptr<nv::IGpuAllocator> gpu_allocator(nb::handle allocator) {
  return allocator.is_none() ? nullptr : std::make_shared<PythonAllocator>(allocator);
}

}  // namespace camshaft::tensorrt

NB_MODULE(_core, module) {
  namespace core = camshaft::tensorrt;
  nanobind::set_leak_warnings(false);  // The registry keeps creators for good.
  camshaft::python::translate_errors();
  core::bind_enumerations(module);
  core::bind_client(module);
  core::bind_running(module);
  core::bind_plugins(module);
  core::bind_layers(module);
  core::bind_building(module);
}
