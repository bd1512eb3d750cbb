// Two zero bytes, a type code, a rank, then the sizes and the elements, all big-endian.
#include "tensor/files/files.h"

namespace cleat::internal {

StoredArray ReadIdxHeader(TensorReader& reader) {
  const std::string start = reader.ReadText(4, "its header");
  StoredArray array{.is_big_endian = true};
  const auto code = static_cast<uint8_t>(start[2]);
  for (const FileType& type : FileTypes()) {
    if (code != 0 && type.idx == code) array.type = &type;
  }
  reader.Require(array.type != nullptr, "IDX has no type 0x{:02x}", code);
  std::vector<uint64_t> sizes(static_cast<uint8_t>(start[3]));
  for (uint64_t& size : sizes) size = __builtin_bswap32(reader.ReadLittleEndian(4, "its header"));
  const uint64_t bytes = reader.SetShape(array, sizes, "the array");
  reader.RequireRest(bytes, fmt::format("{}{} takes", array.type->loaded, array.shape));
  return array;
}

}  // namespace cleat::internal
