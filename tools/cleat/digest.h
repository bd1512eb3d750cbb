#pragma once

#include <zlib.h>

#include <cstdint>
#include <string_view>

namespace cleat::command {

// The same on every machine, and in every release: checkpoints hold some.
inline uint32_t DigestOf(std::string_view bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

}  // namespace cleat::command
