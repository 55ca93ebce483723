// A dense row-major tensor in host memory. Copies share the bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/data_type.h"

namespace cam {

using Sizes = std::vector<int64_t>;

// Throws when a size is negative or the product overflows.
int64_t element_count(const Sizes& sizes);

class Tensor {
 public:
  Tensor() = default;
  // Zero-filled, and aligned to 64 bytes.
  Tensor(DataType type, Sizes sizes);
  // A read-only view of memory that `owner` keeps alive, such as a mapped file. `data` is aligned to its type.
  Tensor(DataType type, Sizes sizes, const void* data, std::shared_ptr<const void> owner);

  static Tensor of_doubles(DataType type, Sizes sizes, const std::vector<double>& values);
  static Tensor of_integers(DataType type, Sizes sizes, const std::vector<int64_t>& values);

  DataType type() const { return type_; }
  const Sizes& sizes() const { return sizes_; }
  int rank() const { return static_cast<int>(sizes_.size()); }
  int64_t count() const { return count_; }
  int64_t byte_count() const { return count_ * byte_size(type_); }

  const std::byte* data() const { return data_; }
  // Only for a tensor that has just been allocated and is not yet shared.
  std::byte* mutable_data() { return const_cast<std::byte*>(data_); }
  template <class T>
  std::span<const T> elements() const {
    return {reinterpret_cast<const T*>(data_), static_cast<size_t>(count_)};
  }
  template <class T>
  std::span<T> mutable_elements() {
    return {reinterpret_cast<T*>(mutable_data()), static_cast<size_t>(count_)};
  }

  // Element access for any type, converting as ir::Scalar::kCast does.
  double get_double(int64_t index) const;
  int64_t get_integer(int64_t index) const;
  void set_double(int64_t index, double value);
  void set_integer(int64_t index, int64_t value);

  Tensor reshaped(Sizes sizes) const;
  Tensor converted(DataType type) const;

  // Same type, sizes and bytes.
  bool operator==(const Tensor& other) const;

 private:
  DataType type_ = DataType::kF32;
  Sizes sizes_{0};
  int64_t count_ = 0;
  const std::byte* data_ = nullptr;
  std::shared_ptr<const void> owner_;
};

}  // namespace cam
