#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "analysis/ranges.h"
#include "despina/launch.h"

namespace despina::analysis {

/// Lets a launch work out, from its grid and its integers, whether a kernel's offsets fit in the
/// types that the kernel gave them. If they do, the compiler may rely on it. If not, the launch
/// takes the variant of the kernel whose offsets are widened, which relies on nothing.
class OffsetBounds {
 public:
  /// Finds the range of one value from those of earlier steps.
  struct Step {
    enum class Kind : uint8_t {
      Constant,     ///< From `a` to `b`.
      Parameter,    ///< Number `a`.
      Programs,     ///< Along axis `a`.
      Either,       ///< Of steps `a` and `b`, as for all that follow.
      Between,      ///< From the least of `a` to the greatest of `b`.
      Arithmetic,   ///< It must not overflow.
      NonNegative,  ///< `a` must be.
    };

    Kind kind = Kind::Constant;
    ir::Opcode code = ir::Opcode::Constant;
    int bits = 64;
    int64_t a = 0;
    int64_t b = 0;

    friend auto operator<=>(const Step&, const Step&) = default;
  };

  /// Asks nothing of a launch.
  OffsetBounds() = default;
  /// For Tile IR as the front end gave it. If every launch `is_checked`, the bounds also cover
  /// other dividends, and the signs of the quotients that a wrapped index is made of. With
  /// `near_loads` as well, they say which parameters are near.
  OffsetBounds(const ir::Function& function, bool is_checked, bool near_loads = false);

  /// `words` has the bits of each parameter. It remembers its last answer, so threads must take
  /// turns.
  bool hold(std::span<const uint64_t> words, Grid grid);

  /// Whether some offsets that may overflow have no bounds, since loaded values decide them.
  bool depend_on_data() const { return depend_on_data_; }

  /// Writes what the bounds show into the function that they were made from.
  void mark(ir::Function& function) const;

 private:
  friend class BoundsPlanner;

  bool evaluate(Grid grid);
  void mark(ir::Function& function, ir::Region& region) const;

  std::vector<Step> steps_;
  std::vector<bool> is_bounded_;  ///< For each value.
  ir::Values quotients_;          ///< Those that are not negative.
  std::vector<size_t> near_parameters_;
  bool depend_on_data_ = false;

  std::vector<size_t> parameter_steps_;
  std::vector<Range> ranges_;  ///< Of each step, in the last launch.
  Grid last_grid_{};
  bool last_answer_ = true;
};

}  // namespace despina::analysis
