// Stands in for libFuzzer: runs a target on each file, and on seeded mutations of it.
#include <cstdio>
#include <cstdlib>
#include <random>
#include <string>

#include "base/file.h"
#include "fuzz.h"

namespace {

void mutate(std::string& bytes, std::mt19937& random) {
  if (bytes.empty()) return;
  const size_t place = random() % bytes.size();
  switch (random() % 8) {
    case 0: bytes.resize(place); break;
    case 1: bytes.erase(place, 1 + random() % 4); break;
    case 2: bytes.insert(place, bytes.substr(random() % bytes.size(), 1 + random() % 8)); break;
    case 3: bytes[place] = "\x00\x7F\x80\xFF"[random() % 4]; break;
    default: bytes[place] = static_cast<char>(bytes[place] ^ 1 << random() % 8);
  }
}

}  // namespace

int main(int count, char** paths) {
  const char* wanted = std::getenv("CAMSHAFT_FUZZ_RUNS");
  const int runs = wanted != nullptr ? std::atoi(wanted) : 3000;
  std::mt19937 random(1);
  for (int i = 1; i < count; ++i) {
    const std::string seed(cam::map_file(paths[i]).text());
    for (int run = 0; run < runs; ++run) {
      std::string bytes = seed;
      for (int change = 0; change < run % 4; ++change) mutate(bytes, random);
      LLVMFuzzerTestOneInput(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
    }
    std::printf("%s: %d runs\n", paths[i], runs);
  }
  return count > 1 ? 0 : 2;
}
