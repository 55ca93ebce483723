// trtexec's command line, one word a line, and the values of the C interface's options.
#include <cstdint>
#include <string>
#include <vector>

#include "trtexec/flags.h"
#include "trtexec/shapes.h"

namespace {

template <class Body>
void allow_refusal(const Body& body) {
  try {
    body();
  } catch (const camshaft::Error& error) {
    if (error.status() == CAMSHAFT_INTERNAL_ERROR) throw;
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace camshaft::trtexec;
  const std::vector<std::string> words = split({reinterpret_cast<const char*>(data), size}, '\n');
  allow_refusal([&] {
    const Flags flags(words);
    allow_refusal([&] { shapes_to_run(flags, {"x", "input:0"}, 0); });
    for (const Flag& flag : flags.in_order()) {
      allow_refusal([&] { flags.integer(flag.name, 0, 0); });
      allow_refusal([&] { flags.pairs(flag.name); });
      allow_refusal([&] { parse_real(flag); });
      allow_refusal([&] { parse_size_mib(flag); });
      for (const char* key : {"device", "threads", "precision", "target", "max-batch", "max-error", "picture-mean"}) {
        allow_refusal([&] { camshaft::Options().set(key, flag.value); });
      }
    }
  });
  return 0;
}
