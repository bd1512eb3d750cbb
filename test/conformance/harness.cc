#include "conformance/harness.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <random>

namespace cleat::test {
namespace {

constexpr uint8_t kPoison = 0xff;
constexpr int64_t kGuardElements = 64;

// The last message, in a ChosenKernelTest, about a kernel whose work-group was too large.
std::string misfit;

struct FloatFormat {
  int fraction_bits;
  int exponent_bits;

  int bias() const { return (1 << (exponent_bits - 1)) - 1; }
};

FloatFormat FormatOf(DType dtype) {
  if (dtype == DType::kF64) return {52, 11};
  if (dtype == DType::kF32) return {23, 8};
  return dtype == DType::kF16 ? FloatFormat{10, 5} : FloatFormat{7, 8};
}

// `value` is one that `dtype` holds.
uint64_t Encode(DType dtype, double value) {
  if (!IsFloating(dtype)) return value >= 0x1p63 ? INT64_MAX : static_cast<int64_t>(value);
  const FloatFormat format = FormatOf(dtype);
  const int bits = format.fraction_bits;
  const uint64_t sign = static_cast<uint64_t>(std::signbit(value)) << (bits + format.exponent_bits);
  const uint64_t infinity = ((uint64_t{1} << format.exponent_bits) - 1) << bits;
  if (!std::isfinite(value))
    return sign | infinity | static_cast<uint64_t>(std::isnan(value)) << (bits - 1);
  const int exponent = std::max(std::ilogb(value), 1 - format.bias());
  // The leading 1 of a normal number carries into the exponent field.
  const auto significand = static_cast<uint64_t>(std::ldexp(std::fabs(value), bits - exponent));
  return sign + (static_cast<uint64_t>(exponent + format.bias() - 1) << bits) + significand;
}

double Decode(DType dtype, uint64_t word) {
  if (dtype == DType::kI32) return static_cast<int32_t>(word);
  if (dtype == DType::kI16) return static_cast<int16_t>(word);
  if (dtype == DType::kI8) return static_cast<int8_t>(word);
  if (!IsFloating(dtype)) return static_cast<double>(static_cast<int64_t>(word));
  const FloatFormat format = FormatOf(dtype);
  const int bits = format.fraction_bits;
  const int all_ones = (1 << format.exponent_bits) - 1;
  const auto fraction = static_cast<double>(word & ((uint64_t{1} << bits) - 1));
  const int field = static_cast<int>(word >> bits) & all_ones;
  double value = std::ldexp(fraction + (field > 0 ? std::ldexp(1, bits) : 0),
                            std::max(field, 1) - format.bias() - bits);
  if (field == all_ones) value = fraction > 0 ? NAN : INFINITY;
  return (word >> (bits + format.exponent_bits) & 1) != 0 ? -value : value;
}

int64_t PositionOf(const Tensor& tensor, int64_t index) {
  const Shape& shape = tensor.shape();
  const Strides& strides = tensor.strides();
  int64_t position = tensor.offset();
  for (int axis = shape.rank() - 1; axis >= 0; index /= shape[axis--]) {
    position += index % shape[axis] * strides[axis];
  }
  return position;
}

}  // namespace

std::string ToString(Layout layout) {
  constexpr std::array kNames = {
      "aligned", "shifted", "pitched", "transposed", "pitched and transposed", "strided"};
  return kNames[static_cast<size_t>(layout)];
}

double RoundTo(DType dtype, double value) {
  if (dtype == DType::kBool) return value != 0 ? 1 : 0;
  if (!IsFloating(dtype)) {
    const double largest =
        std::ldexp(1, 8 * static_cast<int>(SizeOf(dtype)) - (dtype == DType::kU8 ? 0 : 1)) - 1;
    const double smallest = dtype == DType::kU8 ? 0 : -largest - 1;
    return std::isnan(value) ? 0
                             : std::clamp(std::trunc(value), smallest, largest) + 0.0;  // No -0.
  }
  if (dtype == DType::kF64 || !std::isfinite(value) || value == 0) return value;
  const FloatFormat format = FormatOf(dtype);
  const int step = std::max(std::ilogb(value), 1 - format.bias()) - format.fraction_bits;
  const double rounded = std::ldexp(std::nearbyint(std::ldexp(value, -step)), step);
  return rounded != 0 && std::ilogb(rounded) > format.bias() ? rounded * INFINITY : rounded;
}

double Epsilon(DType dtype) {
  return IsFloating(dtype) ? std::ldexp(1, -FormatOf(dtype).fraction_bits - 1) : 0;
}

Values RandomValues(int64_t count, DType dtype, double low, double high, uint64_t seed) {
  std::mt19937_64 generator(seed);
  std::uniform_real_distribution<double> uniform(low, high);
  Values values(count);
  for (double& value : values) {
    value = RoundTo(
        dtype, dtype == DType::kBool ? static_cast<double>(generator() % 2) : uniform(generator));
  }
  return values;
}

int64_t BroadcastIndex(int64_t index, const Shape& shape, const Shape& source) {
  int64_t result = 0;
  int64_t stride = 1;
  for (int back = 1; back <= source.rank(); ++back) {
    const int64_t size = shape[shape.rank() - back];
    if (source[source.rank() - back] != 1) {
      result += index % size * stride;
      stride *= size;
    }
    index /= size;
  }
  return result;
}

Block* BlockIn(Device& device, Place place, size_t size) {
  if (place != Place::kBorrowed) return device.NewBlock(size, place);
  auto* memory = new uint8_t[size];
  return device.BorrowBlock(memory, size, [memory] { delete[] memory; });
}

Guarded::Guarded(const std::shared_ptr<Device>& device, const Shape& shape, DType dtype,
                 Layout layout, const Values& values, Place place) {
  const bool transposed = layout == Layout::kTransposed || layout == Layout::kPitchedTransposed;
  const bool pitched = layout == Layout::kPitched || layout == Layout::kPitchedTransposed;
  const bool strided = layout == Layout::kStrided;
  Strides strides = shape;
  int64_t extent = strided ? 2 : 1;
  for (int i = 0; i < shape.rank(); ++i) {
    const int axis = transposed ? i : shape.rank() - 1 - i;
    strides[axis] = extent;
    extent = extent * std::max<int64_t>(shape[axis], 1) + (strided ? 1 : 0);
    if (pitched) extent = (extent / 16 + 1) * 16;
  }
  const int64_t offset = kGuardElements + (layout == Layout::kShifted || strided ? 1 : 0);
  const size_t element = SizeOf(dtype);
  std::vector<uint8_t> bytes((offset + extent + kGuardElements) * element, kPoison);

  Block* block = BlockIn(*device, place, bytes.size());
  tensor = Tensor::OverBlock(device, block, shape, dtype, offset, strides);
  device->FreeBlock(block);  // The tensor holds it.
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const uint64_t word = Encode(dtype, values[i]);
    std::memcpy(&bytes[PositionOf(tensor, i) * element], &word, element);
  }
  device->CopyDataFromHostPtr(tensor.block(), bytes.data(), bytes.size());
}

Values Guarded::Read() const {
  std::vector<uint8_t> bytes(tensor.block()->size());
  tensor.device()->CopyDataToHostPtr(bytes.data(), tensor.block(), bytes.size());
  const DType dtype = tensor.dtype();
  const size_t element = SizeOf(dtype);
  Values values(tensor.count());
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    uint8_t* stored = &bytes[PositionOf(tensor, i) * element];
    uint64_t word = 0;
    std::memcpy(&word, stored, element);
    std::memset(stored, kPoison, element);
    values[i] = Decode(dtype, word);
  }
  const auto changed =
      std::find_if(bytes.begin(), bytes.end(), [](uint8_t byte) { return byte != kPoison; });
  EXPECT_TRUE(changed == bytes.end()) << "guard byte " << changed - bytes.begin() << " was written";
  return values;
}

// The handler comes before any call of info(), which checks kernels, and logs each failure once.
ChosenKernelTest::ChosenKernelTest() {
  misfit.clear();
  SetLogHandler([](LogLevel /*level*/, std::string_view text) {
    for (const char* sign : {"failed its check", "ignoring the tuning table", "not using"}) {
      EXPECT_EQ(text.find(sign), std::string::npos) << text;
    }
    if (text.find("does not fit") != std::string::npos) misfit = text;
  });
}

ChosenKernelTest::~ChosenKernelTest() {
  SetLogHandler({});
  if (misfit.empty()) return;
  // Other drivers may give a kernel small work-groups: Mesa's on the CPU gives 32.
  const std::string platform = device->info().platform;
  EXPECT_FALSE(platform.starts_with("NVIDIA") || platform == "Portable Computing Language")
      << misfit;
}

bool ChosenKernelTest::HasMatrixUnits() const {
  const DeviceInfo info = device->info();
  return std::ranges::count(info.gemm_providers, "TENSOR_CORES") >
         std::ranges::count(info.precisions, "tf32");
}

std::string ChosenKernelTest::KindOfMatrixUnits() const {
  const std::string name = device->info().name;
  return name.starts_with("gfx9") ? "MFMA" : name.starts_with("gfx") ? "WMMA" : "DPAS";
}

DType ChosenKernelTest::F16IfMatrixUnitsTakeIt() const {
  const auto refuses_f16 = [](const std::string& note) {
    return note.starts_with("no TENSOR_CORES for f16");
  };
  return std::ranges::any_of(device->info().notes, refuses_f16) ? DType::kBF16 : DType::kF16;
}

bool ChosenKernelTest::HasOnlyMatrixUnits() const {
  return GetParam().find("TENSOR_CORES") != std::string::npos && HasMatrixUnits();
}

std::string ChosenKernelTest::LargeTileOfMatrixUnits() {
  std::string entry =
      "gemm { operands: HALF tensor_cores: true launch_ns: 6000 bytes_per_ns: 1000\n";
  for (const std::string kernel :
       {"WMMA n: 128 each_m: 64 each_n: 64", "MFMA n: 128 each_m: 64 each_n: 64",
        "DPAS n: 64 each_m: 16 each_n: 32"}) {
    entry += "ratings { kernel { kind: " + kernel +
             " m: 128 k: 32 stages: 2 } rate: 100 unaligned_rate: 100 filling: 2 }\n";
  }
  return entry + "}\n";
}

testing::AssertionResult AreNear(const Values& actual, const Values& expected,
                                 const std::function<double(size_t)>& tolerance) {
  if (actual.size() != expected.size()) {
    return testing::AssertionFailure() << actual.size() << " elements, not " << expected.size();
  }
  for (size_t i = 0; i < actual.size(); ++i) {
    if (actual[i] == expected[i] || (std::isnan(actual[i]) && std::isnan(expected[i]))) continue;
    if (std::isfinite(expected[i]) && std::fabs(actual[i] - expected[i]) <= tolerance(i)) continue;
    return testing::AssertionFailure() << "element " << i << " is " << actual[i] << ", not "
                                       << expected[i] << " within " << tolerance(i);
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult AreNear(const Values& actual, const Values& expected, double relative,
                                 double absolute) {
  return AreNear(actual, expected,
                 [&](size_t i) { return relative * std::fabs(expected[i]) + absolute; });
}

}  // namespace cleat::test
