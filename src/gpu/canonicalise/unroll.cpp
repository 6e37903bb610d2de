// A loop that only loads and accumulates waits for memory once in each iteration. If each thread
// asks for little at a time, too few bytes are in flight to fill the bus. Unrolled, the loads of
// several iterations can go out together.

#include <algorithm>

#include "analysis/access_rules.h"
#include "analysis/memory_order.h"
#include "gpu/canonicalise/canonicalise.h"
#include "gpu/queries.h"
#include "ir/rewriter.h"
#include "opt/passes.h"

namespace despina::gpu {

using namespace ir;

namespace {

constexpr int64_t kLongestStep = int64_t{1} << 24;

int64_t copies_of(const Function& function, const Definitions& definitions, const Op& loop,
                  const Tuning& tuning) {
  const Effort effort = accumulating_effort(function, loop);
  if (effort.loaded_bytes == 0 || effort.loaded_bytes >= tuning.fewest_carried_bytes) return 1;
  if (loop.attribute<bool>(kLoopCountsDown) || loop.attribute(kLoopUnroll) == 1) return 1;
  const int64_t step = analysis::constant_of(function, definitions, loop.operands[2]).value_or(0);
  if (step <= 0 || step > kLongestStep || bit_width(function.scalar(loop.operands[0])) < 32)
    return 1;
  const int64_t wanted = std::clamp<int64_t>(tuning.bytes_in_flight / effort.loaded_bytes, 2,
                                             tuning.most_unrolled_copies);
  const int64_t copies = std::min(wanted, tuning.most_unrolled_work / effort.work);
  return std::max<int64_t>(std::bit_floor(static_cast<uint64_t>(copies)), 1);
}

class Unroller final : public Rewriter {
 public:
  Unroller(Function& function, const Tuning& tuning) : Rewriter(function), tuning_(tuning) {}

 private:
  /// The loop becomes one over whole groups of iterations, and one over the rest.
  void rewrite(const Op& op) override {
    const int64_t copies = copies_of(function, definitions, op, tuning_);
    if (copies == 1) return copy(op);
    const Values operands = renamed(op.operands);
    const Value start = operands[0];
    const Value stride = out.binary(Opcode::Mul, operands[2], copies);
    const Value stop = out.binary(Opcode::MaxS, operands[1], start);
    const Value groups = out.binary(Opcode::DivU, out.binary(Opcode::Sub, stop, start), stride);
    const Value end = out.binary(Opcode::Add, start, out.binary(Opcode::Mul, groups, stride));
    // The analyses could not tell that it is not before the start.
    const Value middle = out.binary(Opcode::MaxS, end, start);

    Op grouped{.code = Opcode::For, .operands = operands, .attributes = op.attributes};
    grouped.operands[1] = middle;
    grouped.operands[2] = stride;
    grouped.regions.push_back(repeated(op, copies));
    out.set_location(op.location);
    Values rest = {middle, operands[1], operands[2]};
    for (const Value carried : out.add(std::move(grouped), out.types_of(op.results)))
      rest.push_back(carried);
    copy_with(op, std::move(rest));
  }

  Region repeated(const Op& loop, int64_t copies) {
    const Region& body = loop.regions[0];
    const Values first = out.open_region(Folder::RegionKind::Loop, out.types_of(body.arguments));
    Values carried(first.begin() + 1, first.end());
    for (int64_t copy = 0; copy < copies; ++copy) {
      const Value ahead = out.binary(Opcode::Mul, renamed(loop.operands[2]), copy);
      const Value index = out.make(Opcode::Add, out.type(ahead), {first[0], ahead},
                                   {attribute(Arithmetic::Bounded)});
      carried.insert(carried.begin(), index);
      carried = inline_region(body, carried);
    }
    return out.close_region(std::move(carried));
  }

  const Tuning& tuning_;
};

}  // namespace

bool may_hide_accumulating_loads(const Function& function, const Context& context) {
  return context.tuning().hides_accumulating_loads && !contains_products(function.body) &&
         !analysis::MemoryOrder(function).may_wait();
}

void unroll_thin_loops(Function& function, const Context& context) {
  const Definitions defined = definitions(function);
  const auto is_thin = [&](const Op& op) {
    return copies_of(function, defined, op, context.tuning()) > 1;
  };
  if (!contains(function.body, is_thin) || !may_hide_accumulating_loads(function, context)) return;
  Unroller(function, context.tuning()).run();
  opt::simplify(function);
  opt::remove_dead_code(function);
}

}  // namespace despina::gpu
