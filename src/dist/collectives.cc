#include <algorithm>
#include <numeric>

#include "cleat/dist.h"
#include "cleat/sequence.h"
#include "dist/exchange.h"
#include "dist/network.h"
#include "tensor/tensor_impl.h"

namespace cleat::dist {
namespace {

using internal::Require;
using internal::dist::Exchange;
using internal::dist::Network;
using internal::dist::Parts;
using internal::dist::Span;
using internal::dist::Transport;
using Sizes = std::vector<int64_t>;

// Long enough for a network's full rate, and short enough for the cache.
constexpr int64_t kChunkBytes = 2 << 20;

int64_t ChunkOf(DType dtype) { return kChunkBytes / static_cast<int64_t>(SizeOf(dtype)); }

std::string TermsOf(const Tensor& x) { return fmt::format("{}{}", x.dtype(), x.shape()); }

// Calls use(vector), with the elements of `x` in row-major order, and leaves in `x` what it leaves
// there.
template <typename Use>
Tensor AsVector(const Tensor& x, DType dtype, bool computes, const Use& use) {
  const bool suits = x.view().IsPacked() && x.dtype() == dtype &&
                     (!computes || x.device()->ComputesOn(*x.block()));
  const Tensor packed = suits ? x.Detach() : Copy(Tensor(x.device(), x.shape(), dtype), x.Detach());
  use(Reshape(packed, {x.count()}));
  if (!suits) Copy(x.Detach(), packed);
  return x;
}

// Has call(transport, elements, count) work on each chunk of the vector in place.
template <typename Call>
void InChunks(Exchange exchange, bool sends, bool receives, const Call& call) {
  const DType dtype = exchange.travels_as;
  const int64_t count = exchange.source.count();
  for (int64_t begin = 0; begin < count; begin += ChunkOf(dtype)) {
    const Span span{begin, std::min(ChunkOf(dtype), count - begin)};
    exchange.rounds.push_back(
        {std::vector(sends ? 1 : 0, span), std::vector(receives ? 1 : 0, span),
         [=](Transport& transport, const std::byte* /*from*/, std::byte* to) {
           call(transport, to + begin * SizeOf(dtype), static_cast<int>(span.count));
         }});
  }
  Submit(exchange);
}

// The chunk that lies `skipped` elements into each of these consecutive pieces.
Parts ChunksOf(const Sizes& sizes, int64_t skipped, DType dtype) {
  Parts parts;
  int64_t begin = 0;
  for (const int64_t size : sizes) {
    parts.begins.push_back(static_cast<int>(begin + std::min(skipped, size)));
    parts.counts.push_back(
        static_cast<int>(std::clamp<int64_t>(size - skipped, 0, ChunkOf(dtype))));
    begin += size;
  }
  return parts;
}

std::vector<Span> SpansOf(const Parts& parts) {
  std::vector<Span> spans(parts.counts.size());
  for (size_t i = 0; i < spans.size(); ++i) spans[i] = {parts.begins[i], parts.counts[i]};
  return spans;
}

// MPI counts in ints.
void RequireCountable(std::string_view name, int64_t count) {
  Require<Unsupported>(count <= INT32_MAX, "{}: takes fewer than 2^31 elements, got {}", name,
                       count);
}

// Returns them as terms.
std::string CheckPieces(std::string_view name, const Tensor& x, const Sizes& sizes) {
  internal::RequireDefined(name, x);
  Require(x.rank() == 1 && x.view().IsPacked(), "{}: needs a packed vector, got {}", name,
          x.view());
  Require(std::ssize(sizes) == WorldSize() && std::ranges::min(sizes) >= 0 &&
              std::accumulate(sizes.begin(), sizes.end(), int64_t{0}) == x.count(),
          "{}: needs a size for each of {} ranks, and those must add up to {}", name, WorldSize(),
          x.count());
  RequireCountable(name, x.count());
  std::string terms = TermsOf(x) + " in pieces of";
  for (const int64_t size : sizes) terms += fmt::format(" {}", size);
  return terms;
}

void Share(std::string_view name, std::string terms, const Tensor& x, const Sizes& sizes) {
  if (WorldSize() == 1) return;
  const DType dtype = x.dtype();
  Exchange exchange{name, std::move(terms), x, x, dtype};
  for (int64_t skipped = 0; skipped < std::ranges::max(sizes); skipped += ChunkOf(dtype)) {
    const Parts parts = ChunksOf(sizes, skipped, dtype);
    std::vector<Span> others = SpansOf(parts);
    const Span own = others[Rank()];
    others.erase(others.begin() + Rank());
    exchange.rounds.push_back(
        {{own}, others, [=](Transport& transport, const std::byte* /*from*/, std::byte* to) {
           transport.AllGather(to, parts, dtype);
         }});
  }
  Submit(exchange);
}

class Everyone final : public Group {
 public:
  int rank() const override { return Rank(); }
  int size() const override { return WorldSize(); }

  Tensor CollectPieces(const Tensor& x, const Sizes& sizes, DType dtype) override {
    constexpr std::string_view kName = "CollectPieces";
    const std::string terms = fmt::format("{} as {}", CheckPieces(kName, x, sizes), dtype);
    Sizes rows(size(), sizes[rank()]);
    rows[rank()] = 0;
    RequireCountable(kName, (size() - 1) * sizes[rank()]);
    Tensor collected(x.device(), {size() - 1, sizes[rank()]}, dtype);
    if (size() == 1) return collected;
    Exchange exchange{kName, terms, x.Detach(), Reshape(collected, {collected.count()}), dtype};
    for (int64_t skipped = 0; skipped < std::ranges::max(sizes); skipped += ChunkOf(dtype)) {
      Parts sent = ChunksOf(sizes, skipped, dtype);
      sent.counts[rank()] = 0;
      const Parts received = ChunksOf(rows, skipped, dtype);
      exchange.rounds.push_back({SpansOf(sent), SpansOf(received),
                                 [=](Transport& transport, const std::byte* from, std::byte* to) {
                                   transport.AllToAll(from, sent, to, received, dtype);
                                 }});
    }
    Submit(exchange);
    return collected;
  }

  void SharePieces(const Tensor& x, const Sizes& sizes) override {
    constexpr std::string_view kName = "SharePieces";
    std::string terms = CheckPieces(kName, x, sizes);
    Share(kName, std::move(terms), x.Detach(), sizes);
  }
};

Tensor GatherAs(std::string_view name, std::string terms, const Tensor& x) {
  Require(x.rank() < Shape::kMaxRank, "{}: {} has no axis to spare", name, x.view());
  RequireCountable(name, WorldSize() * x.count());
  Shape shape = {WorldSize()};
  for (const int64_t size : x.shape()) shape.push_back(size);
  Tensor all(x.device(), shape, x.dtype());
  Copy(Reshape(Slice(all, 0, Rank(), Rank() + 1), x.shape()), x.Detach());
  Share(name, std::move(terms), Reshape(all, {all.count()}), Sizes(WorldSize(), x.count()));
  return all;
}

}  // namespace

int Rank() { return Network::Get().placement().rank; }
int WorldSize() { return Network::Get().placement().size; }
int LocalRank() { return Network::Get().placement().local_rank; }
int Machine() { return Network::Get().placement().machine; }
void Finalize() { Network::Get().Leave(); }

Group& World() {
  static Everyone everyone;
  return everyone;
}

Tensor AllReduce(const Tensor& x, Combine combine) {
  constexpr std::string_view kName = "AllReduce";
  internal::RequireDefined(kName, x);
  if (combine == Combine::kMax || combine == Combine::kMin) {
    // MPI's own may drop a NaN.
    const bool is_max = combine == Combine::kMax;
    const Tensor all = GatherAs(kName, TermsOf(x) + (is_max ? ", max" : ", min"), x);
    Copy(x.Detach(), is_max ? Max(all, 0) : Min(all, 0));
    return x;
  }
  const bool averages = combine == Combine::kMean;
  Require(averages ? IsFloating(x.dtype()) : x.dtype() != DType::kBool,
          "{}: cannot take the {} of {}", kName, averages ? "mean" : "sum", x.view());
  if (WorldSize() == 1) return x;
  const DType dtype = IsFloating(x.dtype()) ? ArithmeticFor(x.dtype()) : x.dtype();
  return AsVector(x, dtype, averages, [&](const Tensor& vector) {
    InChunks({kName, TermsOf(x) + (averages ? ", mean" : ""), vector, vector, dtype}, true, true,
             [dtype](Transport& transport, std::byte* data, int count) {
               transport.Sum(data, count, dtype);
             });
    if (averages) Divide(vector, WorldSize(), vector);
  });
}

Tensor Broadcast(const Tensor& x, int root) {
  constexpr std::string_view kName = "Broadcast";
  internal::RequireDefined(kName, x);
  Require(root >= 0 && root < WorldSize(), "{}: the root must be in [0, {}), got {}", kName,
          WorldSize(), root);
  if (WorldSize() == 1) return x;
  const DType dtype = x.dtype();
  return AsVector(x, dtype, /*computes=*/false, [&](const Tensor& vector) {
    InChunks({kName, fmt::format("{} from rank {}", TermsOf(x), root), vector, vector, dtype},
             /*sends=*/Rank() == root, /*receives=*/Rank() != root,
             [=](Transport& transport, std::byte* data, int count) {
               transport.Broadcast(data, count, dtype, root);
             });
  });
}

Tensor AllGather(const Tensor& x) {
  constexpr std::string_view kName = "AllGather";
  internal::RequireDefined(kName, x);
  return GatherAs(kName, TermsOf(x), x);
}

void Barrier() {
  Require(!Sequence::IsRecording(),
          "Barrier: not possible under Sequence::Record, where nothing runs yet");
  if (WorldSize() > 1) Network::Get().Meet("Barrier");
}

}  // namespace cleat::dist
