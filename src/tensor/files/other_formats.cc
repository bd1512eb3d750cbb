#include "tensor/files/other_formats.h"

#include <algorithm>
#include <array>

#include "base/text.h"
#include "base/text_file.h"

namespace cleat::internal {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kImage =
    "an image; decode your images, as with Pillow, and save them as one array with numpy.save";
constexpr std::string_view kPacked =
    "compressed in another way than gzip (bzip2, xz, zstd or 7z); unpack it first";
constexpr std::string_view kSpreadsheet =
    "a spreadsheet or other Office file; convert a table with "
    "numpy.save(\"x.npy\", pandas.read_excel(FILE).to_numpy(\"f4\"))";

struct Signature {
  std::string_view bytes;
  std::string_view what;
  size_t offset = 0;
};

constexpr std::array kSignatures = {
    Signature{"version https://git-lfs",
              "a Git LFS pointer; fetch the file itself with `git lfs pull`"},
    Signature{"\x89PNG\r\n", kImage},
    Signature{"JFIF\0"sv, kImage, 6},
    Signature{"Exif\0"sv, kImage, 6},
    Signature{"WEBPVP8", kImage, 8},
    Signature{"1AY&SY", kPacked, 4},
    Signature{"\xfd\x37zXZ", kPacked},
    Signature{"\x28\xb5\x2f\xfd", kPacked},
    Signature{"7z\xbc\xaf\x27\x1c", kPacked},
    Signature{"ustar\0"sv, "a tar archive; unpack it first", 257},
    Signature{"ustar  \0"sv, "a tar archive; unpack it first", 257},
    Signature{"\xd0\xcf\x11\xe0\xa1\xb1", kSpreadsheet},
    Signature{"\x89HDF\r\n",
              "an HDF5 file; read it with h5py, and convert each array with numpy.save"},
    Signature{"MATLAB 5.0 MAT",
              "a MATLAB file; read it with scipy.io.loadmat, and convert each array with "
              "numpy.save"},
    Signature{"PAR1\x15",
              "a Parquet table; read it with pandas, and convert its columns with numpy.save"},
    Signature{"ARROW1\0"sv,
              "an Arrow table; read it with pyarrow, and convert its columns with numpy.save"},
    Signature{"%PDF-1.", "a PDF document; extract its text first"},
};

constexpr std::array kWeakSignatures = {
    Signature{"\xff\xd8\xff", kImage},
    Signature{"GIF8", kImage},
    Signature{"II*\0"sv, kImage},
    Signature{"MM\0*"sv, kImage},
    Signature{"WAVEfmt", "a WAV sound; decode it, and save the samples with numpy.save", 8},
    Signature{"GGUF", "a GGUF model; convert its weights to safetensors"},
};

std::string_view Match(std::string_view start, const auto& signatures) {
  for (const auto& [bytes, what, offset] : signatures) {
    if (start.substr(std::min(offset, start.size())).starts_with(bytes)) return what;
  }
  return "";
}

// The name of an archive's first member is near its start.
std::string_view DescribeZip(std::string_view start) {
  const auto has = [&](std::string_view name) { return start.find(name) != start.npos; };
  if (has(".npy")) {
    return "an NPZ file, which is a zip archive of NPY files; unzip it, and name one of those";
  }
  if (has(".pkl")) {
    return "a zip archive from torch.save; convert it with "
           "safetensors.torch.save_file(torch.load(FILE), \"x.safetensors\")";
  }
  return has(".xml") || has(".rels") ? kSpreadsheet : "a zip archive; unzip it first";
}

bool IsImageName(const std::filesystem::path& path) {
  constexpr std::array kEndings = {".png"sv, ".jpg"sv,  ".jpeg"sv, ".bmp"sv, ".gif"sv,
                                   ".tif"sv, ".tiff"sv, ".webp"sv, ".ppm"sv, ".pgm"sv};
  return std::ranges::count(kEndings, Lowercase(path.extension().string())) > 0;
}

}  // namespace

std::string_view RecogniseFormat(std::string_view start) {
  return start.starts_with("PK\x03\x04") ? DescribeZip(start) : Match(start, kSignatures);
}

std::string_view GuessFormat(std::string_view start) {
  if (const std::string_view what = Match(start, kWeakSignatures); !what.empty()) return what;
  if (start.size() > 1 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5) {
    return "a Python pickle; load it there, and convert each array with numpy.save";
  }
  const auto is_control = [](unsigned char byte) {
    return byte < ' ' && (byte < '\t' || byte > '\r');
  };
  const std::string decoded = DecodeStart(start);
  const std::string_view text = Trim(decoded);
  if (text.empty() || std::ranges::any_of(decoded, is_control)) return "";
  if (text[0] == '<') return "a web page; download the file itself";
  if (text[0] == '{' || text[0] == '[') {
    return "JSON; read it in Python, and convert its numbers with numpy.save";
  }
  return "text. Convert a CSV or other table with "
         "numpy.save(\"x.npy\", pandas.read_csv(FILE).to_numpy(\"f4\")), adding header=None if its "
         "columns have no names, and save the labels in a file of their own";
}

std::string DescribeFolder(const std::filesystem::path& folder) {
  namespace fs = std::filesystem;
  std::error_code error;
  for (const char* name : {"model.safetensors.index.json", "model.safetensors"}) {
    if (fs::exists(folder / name, error))
      return fmt::format("a directory; for the weights in it, name {}", (folder / name).string());
  }
  constexpr int kMostEntries = 1000;
  fs::recursive_directory_iterator entry(folder, fs::directory_options::skip_permission_denied,
                                         error);
  for (int i = 0; i < kMostEntries && !error && entry != end(entry); ++i, entry.increment(error)) {
    if (!IsImageName(entry->path())) continue;
    return "a directory of images; decode them, as with Pillow, and with numpy.save write them as "
           "one array [samples, height, width, channels] and their classes as another";
  }
  return "a directory; name one file, and if the data is in several, first join them and save that";
}

}  // namespace cleat::internal
