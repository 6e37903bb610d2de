// A loop stores the tiles that it holds in shared memory, starts to load the next, and then passes
// a barrier before it reads shared memory. Where a barrier waits for all loads, nothing would
// overlap with them. So they start after the first of those reads instead.

#include <algorithm>
#include <set>

#include "gpu/finalise/finalise.h"
#include "gpu/footprint.h"

namespace despina::gpu {

using namespace ir;

namespace {

bool starts_plain_load(const Op& op) {
  return op.code == Opcode::GlobalAccess && Footprint::of(op).only_reads();
}

class PrefetchDelayer {
 public:
  void run(Region& body) {
    for (Op& op : body.ops) {
      const bool takes_loaded = std::ranges::any_of(
          op.operands, [&](Value operand) { return loaded_.contains(operand); });
      const bool is_plain_load = op.code == Opcode::LoadGlobal && !op.attribute<bool>(3);
      const bool follows = is_plain_load || (takes_loaded && has(op.code, Pure));
      if (starts_plain_load(op) || (follows && !delayed_.empty())) {
        loaded_.insert(op.results.begin(), op.results.end());
        delayed_.push_back(std::move(op));
        continue;
      }
      const bool reads_shared = op.code == Opcode::LoadShared;
      const bool may_pass = has(op.code, Pure) || op.code == Opcode::StoreShared || reads_shared;
      if (takes_loaded || !may_pass) release();
      ops_.push_back(std::move(op));
      if (reads_shared) release();
    }
    body.ops = std::move(ops_);
  }

 private:
  void release() {
    std::ranges::move(delayed_, std::back_inserter(ops_));
    delayed_.clear();
    loaded_.clear();
  }

  std::vector<Op> ops_;
  std::vector<Op> delayed_;
  std::set<Value> loaded_;
};

}  // namespace

void delay_prefetches(Function& threads, const Context& context) {
  if (!context.target.amd.barriers_await_loads) return;
  walk(threads.body, [&](Op& op) {
    if (op.code != Opcode::For) return;
    Region& body = op.regions[0];
    if (std::ranges::count(body.ops, Opcode::WaveMma, &Op::code) != 0) PrefetchDelayer().run(body);
  });
}

}  // namespace despina::gpu
