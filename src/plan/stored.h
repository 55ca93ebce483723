// What the readers and writers of the schema's tables share. Private to this folder.
#pragma once

#include <schema_generated.h>

#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "plan/plan.h"

namespace cam::plan {

// Null unless every offset in `bytes` stays inside it.
template <class Table>
const Table* verified(std::string_view bytes) {
  constexpr flatbuffers::uoffset_t kMaxDepth = 512;
  if (bytes.size() < 2 * sizeof(flatbuffers::uoffset_t) || bytes.size() >= FLATBUFFERS_MAX_BUFFER_SIZE) return nullptr;
  // A table takes at least 4 bytes, so this limit stops only a file that reaches the same tables again and again.
  const auto max_tables = static_cast<flatbuffers::uoffset_t>(bytes.size() / 4);
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size(), kMaxDepth, max_tables);
  return verifier.VerifyBuffer<Table>(nullptr) ? flatbuffers::GetRoot<Table>(bytes.data()) : nullptr;
}

template <class Table>
std::string finish(flatbuffers::FlatBufferBuilder& builder, flatbuffers::Offset<Table> root) {
  builder.Finish(root);
  return {reinterpret_cast<const char*>(builder.GetBufferPointer()), builder.GetSize()};
}

// Writes each item in turn, then the vector of the results.
template <class Items, class Write>
auto write_each(flatbuffers::FlatBufferBuilder& builder, const Items& items, const Write& write) {
  std::vector<decltype(write(*items.begin()))> written;
  written.reserve(items.size());
  for (const auto& item : items) written.push_back(write(item));
  return builder.CreateVector(written);
}

inline auto write_pairs(flatbuffers::FlatBufferBuilder& builder, const Pairs& pairs) {
  return write_each(builder, pairs, [&](const auto& pair) {
    const auto key = builder.CreateString(pair.first);
    return stored::CreatePair(builder, key, builder.CreateSharedString(pair.second));
  });
}

inline Pairs read_pairs(const flatbuffers::Vector<flatbuffers::Offset<stored::Pair>>& stored_pairs) {
  Pairs pairs;
  for (const stored::Pair* pair : stored_pairs) pairs.emplace_back(pair->key()->str(), pair->value()->str());
  return pairs;
}

}  // namespace cam::plan
