#pragma once

// What NVIDIA's releases support, for tools that cannot be asked.

#include <string>
#include <string_view>

#include "toolchain/text.h"
#include "toolchain/version.h"

namespace despina::toolchain {

/// The highest PTX version that a CUDA release assembles.
Version ptx_limit_of(Version cuda);

/// The first CUDA release that assembles a PTX version.
Version first_cuda_with_ptx(Version ptx);

/// The CUDA release that a Linux driver such as 545.23.06 belongs to.
Version cuda_of_driver(Version driver);

/// The first Linux driver branch of a CUDA release, such as "550".
std::string driver_branch_of(Version cuda);

/// The targets that a release's ptxas knows, from sm_50 on.
Strings targets_of(Version cuda);

/// Unknown for a target that no release listed here knows.
Version first_cuda_with_target(std::string_view target);

/// 90 for "sm_90a". Zero if it is no such name.
int capability_of(std::string_view target);

}  // namespace despina::toolchain
