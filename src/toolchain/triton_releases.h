#pragma once

// How Triton's releases treat their assemblers, as read in the source of each from 2.0 on.

#include <string_view>

#include "toolchain/version.h"

namespace despina::toolchain {

constexpr Version kNewestKnownTriton = {3, 9};

/// The capability from which a release runs `ptxas-blackwell`. Zero if it has none. Builds between
/// releases differ, so the text of its compiler.py decides, where that says.
int first_for_second_ptxas(Version triton, std::string_view compiler_source = "");

/// The last CUDA release for which it works out the right PTX version.
Version newest_ptxas_for(Version triton);

}  // namespace despina::toolchain
