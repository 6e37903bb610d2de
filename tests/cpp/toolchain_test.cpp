// The parts of the checker that depend on the processor that it is built for.

#include <gtest/gtest.h>

#include "toolchain/inspect/binary.h"
#include "toolchain/loader.h"

namespace despina::toolchain {
namespace {

TEST(Toolchain, ReadsTheCLibraryOfThisProcess) {
  const OpenFile file(loaded_libraries("libc.so").at(0));
  const ElfFile library(file.bytes());
  EXPECT_EQ(library.machine(), host_machine());
  EXPECT_TRUE(library.is_library());
  EXPECT_EQ(library.linkage().soname, "libc.so.6");
  EXPECT_TRUE(library.exports("malloc"));
  EXPECT_FALSE(library.exports("cuInit"));
}

TEST(Toolchain, FindsEveryExportThroughTheHashTable) {
  const OpenFile file(loaded_libraries("libstdc++.so").at(0));
  const ElfFile library(file.bytes());
  int count = 0;
  library.for_each_export([&](const ExportedSymbol& symbol) {
    ++count;
    EXPECT_TRUE(library.exports(symbol.name)) << symbol.name;
  });
  EXPECT_GT(count, 1000);
}

TEST(Toolchain, SeesWhatALibraryNeedsOfGlibc) {
  const OpenFile file(loaded_libraries("libstdc++.so").at(0));
  const std::optional<Binary> binary = inspect_binary(file.bytes(), Depth::kConstants);
  ASSERT_TRUE(binary);
  EXPECT_GE(binary->glibc, (Version{2, 14}));
  EXPECT_FALSE(binary->llvm);
}

}  // namespace
}  // namespace despina::toolchain
