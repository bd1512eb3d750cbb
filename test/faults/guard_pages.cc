// Preloaded, this ends each aligned allocation at a page that cannot be touched. Blocks and
// oneDNN's buffers are such allocations, so an overrun stops the program even in code that was made
// at run time, which no sanitizer sees, and with AVX-512, which valgrind lacks.
#include <sys/mman.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace {

constexpr size_t kPage = 4096;
constexpr size_t kRegionBytes = size_t{1} << 40;  // Of addresses, each of which is used once.

std::byte* const kRegion = static_cast<std::byte*>(
    mmap(nullptr, kRegionBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
size_t used = 0;

size_t RoundUp(size_t value, size_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the C library's names
extern "C" void* __libc_memalign(size_t alignment, size_t size);
extern "C" void __libc_free(void* data);

extern "C" int posix_memalign(void** data, size_t alignment, size_t size) noexcept {
  if (kRegion == nullptr || kRegion == MAP_FAILED) {  // Null while other libraries start.
    return (*data = __libc_memalign(alignment, size)) != nullptr ? 0 : ENOMEM;
  }
  const size_t bytes = RoundUp(size, alignment < kPage ? alignment : kPage);
  const size_t span = RoundUp(bytes, kPage) + kPage;  // The first page keeps this number.
  const size_t begin = __atomic_fetch_add(&used, span + kPage, __ATOMIC_RELAXED);
  if (begin + span >= kRegionBytes ||
      mprotect(kRegion + begin, span, PROT_READ | PROT_WRITE) != 0) {
    return ENOMEM;
  }
  std::memcpy(kRegion + begin, &span, sizeof span);
  *data = kRegion + begin + span - bytes;
  return 0;
}

extern "C" void free(void* data) noexcept {
  const auto offset = reinterpret_cast<uintptr_t>(data) - reinterpret_cast<uintptr_t>(kRegion);
  if (kRegion == nullptr || offset >= kRegionBytes) return __libc_free(data);
  std::byte* first = kRegion + offset / kPage * kPage - kPage;
  size_t span = 0;
  std::memcpy(&span, first, sizeof span);
  static_cast<void>(
      mmap(first, span, PROT_NONE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
