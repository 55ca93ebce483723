// xxHash, behind a light header.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace cam {

uint64_t hash64(std::string_view bytes, uint64_t seed = 0);

// 128 bits as 32 hexadecimal digits: the key of a cache entry.
std::string digest(std::string_view bytes);

}  // namespace cam
