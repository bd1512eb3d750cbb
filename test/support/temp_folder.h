#pragma once

#include <filesystem>
#include <fstream>
#include <random>
#include <string>

namespace cleat::test {

// Its name has a space and an accent, as users' folders do.
class TempFolder {
 public:
  TempFolder() { std::filesystem::create_directories(path); }
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder() { std::filesystem::remove_all(path); }

  std::string Write(const std::string& name, const std::string& bytes) const {
    std::ofstream(path / name, std::ios::binary) << bytes;
    return (path / name).string();
  }

  const std::filesystem::path path = std::filesystem::temp_directory_path() /
                                     ("cleat tést " + std::to_string(std::random_device()()));
};

}  // namespace cleat::test
