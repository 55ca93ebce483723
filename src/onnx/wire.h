// Protocol-buffer fields, read with their wire types checked.
#pragma once

#include <bit>
#include <cstdint>
#include <protozero/pbf_reader.hpp>
#include <string_view>

namespace cam::onnx::wire {

using Reader = protozero::pbf_reader;
using Type = protozero::pbf_wire_type;

inline Reader open(std::string_view message) { return {message.data(), message.size()}; }

inline void expect(const Reader& reader, Type type) {
  if (reader.wire_type() != type) throw protozero::unknown_pbf_wire_type_exception();
}

inline std::string_view bytes(Reader& reader) {
  expect(reader, Type::length_delimited);
  const protozero::data_view view = reader.get_view();
  return {view.data(), view.size()};
}

inline int64_t integer(Reader& reader) {
  expect(reader, Type::varint);
  return reader.get_int64();
}

// A repeated field may come packed or one element at a time.
template <class Take>
void integers(Reader& reader, const Take& take) {
  if (reader.wire_type() == Type::length_delimited) {
    for (const int64_t value : reader.get_packed_int64()) take(value);
  } else {
    take(integer(reader));
  }
}

template <class Take>
void floats(Reader& reader, const Take& take) {
  if (reader.wire_type() == Type::length_delimited) {
    for (const float value : reader.get_packed_float()) take(value);
  } else {
    expect(reader, Type::fixed32);
    take(reader.get_float());
  }
}

template <class Take>
void doubles(Reader& reader, const Take& take) {
  if (reader.wire_type() == Type::length_delimited) {
    for (const double value : reader.get_packed_double()) take(value);
  } else {
    expect(reader, Type::fixed64);
    take(reader.get_double());
  }
}

}  // namespace cam::onnx::wire
