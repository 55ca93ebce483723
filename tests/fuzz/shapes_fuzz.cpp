#include "engine/shape_list.h"
#include "fuzz.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace cam;
  test::allow_refusal([&] {
    for (const engine::NamedShape& shape : engine::parse_shape_list(test::text_of(data, size))) {
      if (shape.name.empty() || shape.name.find("':") != std::string::npos) continue;
      ensure(engine::parse_shape_list(engine::shape_entry(shape.name, shape.sizes)) == std::vector{shape},
             "a shape reads back as it was written");
      ensure(engine::matches(shape.name, shape.name), "a pattern matches itself");
    }
  });
  return 0;
}
