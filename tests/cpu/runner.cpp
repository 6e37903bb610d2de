// Runs one compiled kernel, so that code for another processor can be tested under an emulator.
//
//     runner OBJECT X Y Z ARGUMENT...
//
// An argument is a number, or FILE+OFFSET for a pointer into a file, which is changed in place.

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <map>
#include <string>
#include <vector>

#include "backend/cpu/kernel.h"
#include "despina/error.h"

namespace {

std::string_view mapped(const std::string& path) {
  static std::map<std::string, std::string_view> files;
  if (!files.contains(path)) {
    const int file = open(path.c_str(), O_RDWR);
    const size_t size = lseek(file, 0, SEEK_END);
    void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (memory == MAP_FAILED) throw despina::Error("cannot map " + path);
    files[path] = {static_cast<char*>(memory), size};
  }
  return files[path];
}

uint64_t word_of(const std::string& argument) {
  const size_t plus = argument.rfind('+');
  if (plus == std::string::npos) return std::stoull(argument);
  return reinterpret_cast<uint64_t>(mapped(argument.substr(0, plus)).data()) +
         std::stoull(argument.substr(plus + 1));
}

}  // namespace

int main(int count, char** arguments) try {
  std::vector<uint64_t> words;
  for (int i = 5; i < count; ++i) words.push_back(word_of(arguments[i]));
  const despina::Grid grid = {std::stoi(arguments[2]), std::stoi(arguments[3]),
                              std::stoi(arguments[4])};
  despina::backend::cpu::CpuKernel(mapped(arguments[1]))
      .launch({{.grid = grid, .arguments = words}});
  return 0;
} catch (const std::exception& error) {
  static_cast<void>(std::fprintf(stderr, "%s\n", error.what()));
  return 1;
}
