// A size-bounded key-value store on disk that many processes may use at once. It never fails: an entry that is
// missing, damaged or cannot be written is a miss.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace cam {

class DiskCache {
 public:
  // A folder called `section` under $CAMSHAFT_CACHE_DIR, else $XDG_CACHE_HOME/camshaft, else ~/.cache/camshaft.
  DiskCache(std::string_view section, int64_t limit_bytes);

  // A key is any text that holds everything the value depends on.
  std::optional<std::string> get(std::string_view key) const;
  void put(std::string_view key, std::string_view value) const;

 private:
  std::string folder_;
  int64_t limit_bytes_;
};

}  // namespace cam
