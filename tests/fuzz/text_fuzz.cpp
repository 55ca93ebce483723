#include "fuzz.h"
#include "ir/text.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace cam;
  test::allow_refusal([&] { ir::print(ir::parse(test::text_of(data, size))); });
  return 0;
}
