#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "backend/backend.h"

/// Launches from inside XLA's programs, through its foreign function interface.
namespace despina::compile::xla {

/// One of a call's buffers, counted through its operands and then its results.
struct Buffer {
  size_t index = 0;
  size_t bytes = 0;
  size_t word = 0;  ///< The argument that takes its address.
  bool zeroed = false;
};

struct Call {
  std::shared_ptr<const backend::Kernel> kernel;
  Grid grid{};
  std::vector<uint64_t> words;
  std::vector<Buffer> buffers;
  bool on_gpu = false;  ///< Where the buffers are.
};

/// From now on the handler makes this call when its one attribute, an i64, is `id`.
void register_call(int64_t id, Call call);

/// The XLA_FFI_Handler.
void* handler();

}  // namespace despina::compile::xla
