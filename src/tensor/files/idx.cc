// Two zero bytes, a type code, a rank, then the sizes and the elements, all big-endian.
#include <algorithm>
#include <array>

#include "tensor/files/files.h"

namespace cleat::internal {

StoredArray ReadIdxHeader(TensorReader& reader) {
  constexpr std::array<std::pair<char, std::string_view>, 6> kTypes = {
      {{0x08, "U8"}, {0x09, "I8"}, {0x0b, "I16"}, {0x0c, "I32"}, {0x0d, "F32"}, {0x0e, "F64"}}};
  const std::string start = reader.ReadText(4, "its header");
  StoredArray array{.is_big_endian = true};
  for (const auto& [code, name] : kTypes) {
    if (code == start[2])
      array.type = &*std::ranges::find(FileTypes(), name, &FileType::safetensors);
  }
  reader.Require(array.type != nullptr, "IDX has no type 0x{:02x}", static_cast<uint8_t>(start[2]));
  std::vector<uint64_t> sizes(static_cast<uint8_t>(start[3]));
  for (uint64_t& size : sizes) size = __builtin_bswap32(reader.ReadLittleEndian(4, "its header"));
  const uint64_t bytes = reader.SetShape(array, sizes, "the array");
  reader.RequireRest(bytes, fmt::format("{}{} takes", array.type->loaded, array.shape));
  return array;
}

}  // namespace cleat::internal
