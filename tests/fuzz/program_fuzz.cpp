// The input is what follows the cubins in a plan's GPU program. It is given a header with the right checksum.
#include "base/hash.h"
#include "cuda/backend.h"
#include "cuda/compiled.h"
#include "fuzz.h"
#include "lower/archive.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace cam;
  constexpr int kCubins = 64;  // Each is empty, which takes one zero byte.
  const std::string body = std::string(kCubins, '\0').append(test::text_of(data, size));
  lower::ArchiveWriter header;
  for (const int number : {90, 13000, kCubins, 0}) header.integer(number);
  header.integer(static_cast<int64_t>(hash64(body)));
  header.text(body);
  const std::string empty = cuda::serialise({});
  const std::string program = empty.substr(0, empty.find('\n') + 1) + header.bytes();
  ensure(cuda::inspect_header(program).cubin_count == kCubins, "the header is one that this build reads");
  cuda::inspect(program);
  return 0;
}
