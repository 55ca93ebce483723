// Where messages and progress go. There is no global logger: each build and engine has its own.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "base/format.h"

namespace cam {

enum class Severity { kError, kWarning, kNotice, kVerbose };

// Either callback may be empty, and may be called from any thread, though never from two at once.
struct Log {
  std::function<void(Severity, const std::string&)> on_message;
  std::function<void(const std::string& phase, int64_t done, int64_t total)> on_progress;

  template <class... Args>
  void write(Severity severity, Pattern<Args...> pattern, const Args&... arguments) const {
    if (on_message) on_message(severity, str(pattern, arguments...));
  }
  void progress(const std::string& phase, int64_t done, int64_t total) const {
    if (on_progress) on_progress(phase, done, total);
  }
};

}  // namespace cam
