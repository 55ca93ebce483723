// What the tuner has measured: for a GPU and a region at one shape, the time of each candidate that it tried.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/log.h"

namespace cam::cuda {

struct Timing {
  std::string tactic;
  double microseconds = 0;  // Negative: it failed or gave a wrong answer, and must not be chosen.

  bool operator==(const Timing&) const = default;
};

struct TimedGpu {
  int architecture = 0;
  int sm_count = 0;

  auto operator<=>(const TimedGpu&) const = default;
};

// A value, like a container: not for several threads at once.
class TimingCache {
 public:
  // Empty bytes give an empty cache. So do damaged bytes and other formats, with a warning that names `source`.
  static TimingCache parse(std::string_view bytes, std::string_view source, const Log& log);
  // Versioned and checksummed. Equal caches give equal bytes.
  std::string serialise() const;

  // Adds the entries that this cache lacks.
  void merge(const TimingCache& other);
  int64_t size() const;
  std::vector<TimedGpu> gpus() const;

  // `key` is a digest of all that the timings depend on besides the GPU. Null if there is no entry.
  const std::vector<Timing>* find(const TimedGpu& gpu, const std::string& key) const;
  void put(const TimedGpu& gpu, const std::string& key, std::vector<Timing> timings);

  bool operator==(const TimingCache&) const = default;

 private:
  std::map<TimedGpu, std::map<std::string, std::vector<Timing>>> entries_;
};

}  // namespace cam::cuda
