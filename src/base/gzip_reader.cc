#include "base/gzip_reader.h"

namespace cleat::internal {
namespace {

constexpr size_t kInputBytes = 64 << 10;
constexpr int kGzipWindow = 16 + MAX_WBITS;
constexpr Bytef kMemberStart = 0x1f;

}  // namespace

GzipReader::GzipReader(std::ifstream file) : file_(std::move(file)), input_(kInputBytes) {
  if (inflateInit2(&stream_, kGzipWindow) != Z_OK) throw std::bad_alloc();
}

std::optional<uint32_t> GzipReader::Read(char* bytes, uint32_t size) {
  stream_.next_out = reinterpret_cast<Bytef*>(bytes);
  stream_.avail_out = size;
  while (stream_.avail_out > 0) {
    if (stream_.avail_in == 0) {
      if (file_.read(input_.data(), kInputBytes).bad()) return std::nullopt;
      stream_.next_in = reinterpret_cast<Bytef*>(input_.data());
      stream_.avail_in = static_cast<uInt>(file_.gcount());
    }
    if (member_ended_) {
      if (stream_.avail_in == 0 || *stream_.next_in != kMemberStart) break;
      inflateReset(&stream_);
    }
    const int status = inflate(&stream_, Z_NO_FLUSH);
    if (status == Z_MEM_ERROR) throw std::bad_alloc();
    member_ended_ = status == Z_STREAM_END;
    if (status != Z_OK && !member_ended_) return std::nullopt;
  }
  return size - stream_.avail_out;
}

}  // namespace cleat::internal
