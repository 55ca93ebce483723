#include "support.h"

#include <atomic>
#include <iterator>

#include "wording/wording.h"

namespace camshaft::tensorrt {
namespace {

// By nvinfer1::DataType.
constexpr DataType kTypes[] = {CAMSHAFT_FLOAT32, CAMSHAFT_FLOAT16,     CAMSHAFT_INT8,     CAMSHAFT_INT32, CAMSHAFT_BOOL,
                               CAMSHAFT_UINT8,   CAMSHAFT_FLOAT8_E4M3, CAMSHAFT_BFLOAT16, CAMSHAFT_INT64};

std::atomic<Logger*>& latest_logger() {
  static std::atomic<Logger*> logger = nullptr;
  return logger;
}

class HostMemory final : public nvinfer1::IHostMemory {
 public:
  explicit HostMemory(std::string_view bytes) : bytes_(bytes) {}
  void* data() const noexcept override { return bytes_.data(); }
  size_t size() const noexcept override { return bytes_.size(); }

 private:
  mutable std::string bytes_;
};

}  // namespace

std::string in_tensorrt_terms(std::string_view message) {
  return wording::message_for(wording::Reader::kTensorRtCpp, message);
}

nvinfer1::Dims to_dims(const Shape& shape) {
  if (shape.size() > nvinfer1::Dims::MAX_DIMS)
    refuse("the shape " + shape_text(shape) + " has more axes than Dims holds");
  nvinfer1::Dims dims{static_cast<int32_t>(shape.size()), {}};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!std::in_range<nvinfer1::Dims::Size>(shape[axis]))
      refuse("the shape " + shape_text(shape) + " is too large for Dims");
    dims.d[axis] = static_cast<nvinfer1::Dims::Size>(shape[axis]);
  }
  return dims;
}

Shape to_shape(const nvinfer1::Dims& dims) {
  if (dims.nbDims < 0 || dims.nbDims > nvinfer1::Dims::MAX_DIMS) {
    refuse("a Dims has nbDims = " + std::to_string(dims.nbDims) + "; it must be 0 to 8");
  }
  return {dims.d, dims.d + dims.nbDims};
}

nvinfer1::DataType to_tensorrt(DataType dtype, const std::string& tensor_name) {
  const auto* found = std::ranges::find(kTypes, dtype);
  if (found == std::end(kTypes)) {
    refuse("'" + tensor_name + "' is " + dtype_name(dtype) +
           ", which TensorRT's interface cannot express: build the plan with trtexec or IBuilder, which convert it");
  }
  return static_cast<nvinfer1::DataType>(found - kTypes);
}

DataType to_camshaft(nvinfer1::DataType type, const std::string& tensor_name) {
  const auto place = static_cast<size_t>(type);
  if (place >= std::size(kTypes)) refuse("'" + tensor_name + "' must have a type whose elements are whole bytes");
  return kTypes[place];
}

Options options_for(Logger& logger) {
  Options options;
  options.set_log([&logger](Severity severity, const char* message) {
    logger.log(static_cast<Logger::Severity>(severity + 1), in_tensorrt_terms(message).c_str());
  });
  return options;
}

void start(Logger& logger, int32_t header_version) {
  if (header_version != NV_TENSORRT_VERSION) {
    refuse("this program was compiled with the headers for TensorRT " + std::to_string(header_version) +
           ", but has loaded the library for " + std::to_string(NV_TENSORRT_VERSION) + ": take both from one folder");
  }
  latest_logger() = &logger;
}

nvinfer1::IHostMemory* host_memory(std::string_view bytes) { return new HostMemory(bytes); }

}  // namespace camshaft::tensorrt

nvinfer1::ILogger* nvinfer1::getLogger() noexcept { return camshaft::tensorrt::latest_logger(); }

int32_t getInferLibVersion() noexcept { return NV_TENSORRT_VERSION; }
