// An inference request's body. A line break ends the JSON, and binary tensors follow it.
#include <numeric>

#include "fuzz.h"
#include "serve/protocol.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const serve::ModelInfo kModel{
      "m",
      {{"a", CAMSHAFT_FLOAT16}, {"b", CAMSHAFT_INT8}, {"c", CAMSHAFT_BOOL}, {"d", CAMSHAFT_UINT32}},
      {{"y"}, {"z"}}};
  serve::Request request;
  request.body = cam::test::text_of(data, size);
  if (const size_t end = request.body.find('\n'); end != std::string::npos)
    request.json_length = std::to_string(end + 1);
  try {
    const serve::Inference inference = serve::decode_inference(kModel, request);
    for (const camshaft::HostView& view : inference.inputs) {
      const int64_t bytes =
          camshaft::element_count(camshaft::from_c_shape(view.shape)) * camshaft::dtype_bytes(view.dtype);
      cam::ensure(bytes >= 0 && bytes <= 4 * static_cast<int64_t>(size),
                  "a tensor is no larger than its request allows");
      const auto* first = static_cast<const uint8_t*>(view.data);
      [[maybe_unused]] const volatile unsigned sum = std::accumulate(first, first + bytes, 0U);
    }
  } catch (const camshaft::Error& error) {
    cam::ensure(error.status() == CAMSHAFT_INVALID_ARGUMENT, "a bad request is the client's fault");
    serve::error_response(serve::kBadRequest, error.what());
  }
  return 0;
}
