// A compact binary form for compiled programs. It has no schema and no version: a program is only a cache, read by
// the release that wrote it. Values are read back in the order in which they were written.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "lower/backend.h"
#include "lower/flow.h"

namespace cam::lower {

class ArchiveWriter {
 public:
  void integer(int64_t value);
  void real(double value);
  void text(std::string_view bytes);
  void dim(const Dim& value);
  void shape(const Shape& value);
  void tensor(const Tensor& value);
  void flow(const Flow& value);
  void kernel_info(const KernelInfo& value);

  template <class Enum>
  void choice(Enum value) {
    integer(static_cast<int64_t>(value));
  }
  template <class Range>
  void integers(const Range& values) {
    integer(static_cast<int64_t>(values.size()));
    for (const auto value : values) integer(value);
  }

  const std::string& bytes() const { return bytes_; }

 private:
  void atom(const std::shared_ptr<const ir::Atom>& value);
  void steps(const std::vector<Step>& values);

  std::string bytes_;
  // Holding the atoms keeps their addresses distinct.
  std::unordered_map<std::shared_ptr<const ir::Atom>, int64_t> atoms_;
};

// Throws ErrorKind::kInvalidPlan at anything that is out of bounds. The bytes outlive it.
class ArchiveReader {
 public:
  explicit ArchiveReader(std::string_view bytes) : rest_(bytes) {}

  int64_t integer(int64_t min = INT64_MIN, int64_t max = INT64_MAX);
  int32_t index(size_t count);  // From 0 to count - 1.
  size_t count();               // The length of a list, each of whose items takes at least a byte.
  double real();
  std::string_view text();  // A view of the archive's bytes.
  Dim dim();
  Shape shape();
  Tensor tensor();
  Flow flow();  // Its references to buffers and segments are checked.
  KernelInfo kernel_info();

  template <class Enum>
  Enum choice(Enum last) {
    return static_cast<Enum>(integer(0, static_cast<int64_t>(last)));
  }
  Sizes integers();
  std::vector<int32_t> indices(size_t count = INT32_MAX);

  bool at_end() const { return rest_.empty(); }

 private:
  std::string_view take(size_t size);
  Dim nested_dim(int depth);
  Dim atom(int depth);
  Buffer buffer();
  std::vector<Step> steps(const Flow& flow, int depth);

  std::string_view rest_;
  std::vector<Dim> atoms_;
};

}  // namespace cam::lower
