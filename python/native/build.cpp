// Options, models and plans.
#include "binding.h"
#include "wording/wording.h"

namespace camshaft::python {
namespace {

Options create_options() { return {}; }

void set_bytes(Options& options, const std::string& key, const BytesView& bytes) {
  options.set_bytes(key, bytes.view());
}

void set_log(Options& options, const Shared& log) {
  options.set_log([log](Severity severity, const char* message) {
    const HoldGil gil;
    try {
      call(log, severity, message);
    } catch (const PythonError& error) {
      error.restore();
      if (PyErr_ExceptionMatches(PyExc_KeyboardInterrupt) == 0) return PyErr_WriteUnraisable(log.get());
      PyErr_Clear();
      PyErr_SetInterrupt();  // A log cannot stop a build, but the next report of progress can.
    }
  });
}

void set_progress(Options& options, const Shared& progress) {
  options.set_progress([progress](const char* phase, int64_t done, int64_t total) {
    const HoldGil gil;
    if (PyErr_CheckSignals() != 0) throw PythonError();
    return progress.get() == Py_None || call(progress, phase, done, total).get() != Py_False;
  });
}

// `next` gives None, or for each input its name, type, shape, address and place, and keeps that memory alive.
void set_samples(Options& options, const Shared& next) {
  using Input = std::tuple<std::string, DataType, Shape, void*, Memory>;
  options.set_samples([next](int64_t index, Sample& sample) {
    const HoldGil gil;
    const Object batch = call(next, index);
    if (batch.get() == Py_None) return false;
    for (const auto& [name, dtype, shape, address, memory] : Convert<std::vector<Input>>::from(batch.get())) {
      sample.set(name, dtype, shape, address, memory);
    }
    return true;
  });
}

Model model_from_bytes(const BytesView& bytes, const std::optional<std::string>& folder) {
  return Model::from_bytes(bytes.view(), folder ? folder->c_str() : nullptr);
}

Plan plan_from_bytes(const BytesView& bytes) { return Plan::from_bytes(bytes.view()); }

bool holds_plan(const BytesView& bytes) { return bytes_are_plan(bytes.view()); }

std::string reworded(wording::Reader reader, const std::string& message) {
  return wording::message_for(reader, message);
}
std::string printable(const std::string& text) { return wording::printable(text); }

Bytes plan_artifact(const Plan& plan, const std::string& key) { return {plan.artifact(key)}; }

Bytes merge_caches(const BytesView& first, const BytesView& second) {
  return {merge_timing_caches(first.view(), second.view())};
}

}  // namespace

std::vector<PyMethodDef> build_functions() {
  return {
      define<version>("version"),
      define<dtype_name>("dtype_name"),
      define<parse_dtype>("dtype_parse"),
      define<parse_shapes_json>("parse_shapes"),
      define<file_is_plan>("file_is_plan"),
      define<holds_plan>("bytes_are_plan"),
      define<reworded>("message_for"),
      define<printable>("printable"),
      define<merge_caches>("timing_cache_merge"),
      define<create_options>("options_create"),
      define<&Options::set>("options_set"),
      define<&Options::set_entry>("options_set_entry"),
      define<&Options::set_range>("options_set_range"),
      define<set_bytes>("options_set_bytes"),
      define<set_log>("options_set_log"),
      define<set_progress>("options_set_progress"),
      define<set_samples>("options_set_samples"),
      define<Model::open, Gil::kRelease>("model_open"),
      define<model_from_bytes, Gil::kRelease>("model_from_bytes"),
      define<&Model::inspect_json, Gil::kRelease>("model_inspect"),
      define<&Model::check_json, Gil::kRelease>("model_check"),
      define<&Model::verify_json, Gil::kRelease>("verify"),
      define<build, Gil::kRelease>("build"),
      define<Plan::open, Gil::kRelease>("plan_open"),
      define<plan_from_bytes, Gil::kRelease>("plan_from_bytes"),
      define<&Plan::save, Gil::kRelease>("plan_save"),
      define<&Plan::serialize, Gil::kRelease>("plan_serialize"),
      define<plan_artifact>("plan_artifact"),
      define<&Plan::check_json, Gil::kRelease>("plan_check"),
      define<&Plan::inspect_json, Gil::kRelease>("plan_inspect"),
  };
}

}  // namespace camshaft::python
