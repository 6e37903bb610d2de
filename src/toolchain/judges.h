#pragma once

// Each says why a file is unfit to be that part of CUDA, or nothing, and fills in its version.

#include <string>
#include <string_view>

#include "toolchain/find.h"

namespace despina::toolchain {

constexpr std::string_view kStubDriver = "is a link stub, not a driver";

std::string judge_libcuda(Candidate& candidate);
std::string judge_nvrtc(Candidate& candidate);
std::string judge_nvvm(Candidate& candidate);
std::string judge_libdevice(Candidate& candidate);
std::string judge_ptxas(Candidate& candidate);

}  // namespace despina::toolchain
