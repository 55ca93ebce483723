// No fuzzer gets past a checksum, so the parts behind them are also given the input directly.
#include <cstring>

#include "cuda/backend.h"
#include "fuzz.h"
#include "plan/plan.h"
#include "plan/validity.h"

namespace {

// From where a plan's header says that its graph starts.
std::string_view after_manifest(std::string_view file) {
  constexpr size_t kManifestSizeOffset = 24;
  uint16_t manifest_bytes = 0;
  if (file.size() < cam::plan::kAlignment) return file;
  std::memcpy(&manifest_bytes, file.data() + kManifestSizeOffset, sizeof(manifest_bytes));
  return file.substr(
      std::min<size_t>(cam::plan::kAlignment + cam::round_up(manifest_bytes, cam::plan::kAlignment), file.size()));
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace cam;
  const std::string_view file = test::text_of(data, size);
  test::allow_refusal([&] {
    const plan::Plan plan = plan::parse(owned_bytes(std::string(file)));
    judge(plan, {.target = "sm_90"}, /*strict=*/false);
    size_by_part(plan);
  });
  const Bytes parts = owned_bytes(std::string(after_manifest(file)));
  try {
    plan::decode({.structure = parts, .weights = parts});
  } catch (const Error&) {  // plan::parse() turns an Error of any kind into a refusal.
  }
  cuda::inspect(file);
  return 0;
}
