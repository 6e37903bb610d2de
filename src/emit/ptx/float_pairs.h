#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "emit/ptx/code.h"

namespace despina::emit::nvptx {

class Kernel;

/// The sm_100 family adds and multiplies two f32 at once, with the same results, if they lie in
/// neighbouring registers. Words from tensor memory do, and so does all that is computed from them
/// in pairs. Any others might cost moves.
class FloatPairs {
 public:
  void note_neighbours(std::span<const Operand> words);

  /// Writes an f32 instruction, as one with that before it if it can.
  void write(Kernel& kernel, std::string_view mnemonic, Operand result,
             std::span<const Operand> operands);

 private:
  struct Written {
    std::string mnemonic;
    Operand result;
    std::vector<Operand> operands;
    size_t begin = 0;  ///< Its place in the kernel's text.
    size_t end = 0;
  };

  bool can_join(const Written& next) const;

  Written last_;
  std::map<int64_t, int64_t> high_of_;  ///< By the registers' numbers.
};

}  // namespace despina::emit::nvptx
