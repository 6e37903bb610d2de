#include <algorithm>
#include <limits>
#include <tuple>
#include <unordered_map>

#include "gpu/buffers.h"
#include "gpu/layout/layout.h"
#include "gpu/plan/model.h"
#include "gpu/tensor_memory.h"
#include "ir/authored.h"

namespace despina::gpu {

using namespace ir;

namespace {

/// Positions in the order of the function's text.
struct Lifetime {
  int first = std::numeric_limits<int>::max();
  int last = -1;

  bool overlaps(const Lifetime& other) const { return first <= other.last && other.first <= last; }
};

struct Allocation {
  Op* op;
  int64_t bytes;  ///< Or columns of tensor memory.
  int alignment;
  Lifetime lifetime;
  int64_t offset = 0;
  /// The workers' region that alone uses it, if one does, and its lifetime there.
  const Region* role = nullptr;
  Lifetime in_role;

  bool overlaps(const Allocation& other) const {
    return role != nullptr && role == other.role ? in_role.overlaps(other.in_role)
                                                 : lifetime.overlaps(other.lifetime);
  }
};

/// The region of some worker warps. They run it at any time from their Fork to the next Rejoin.
struct Worker {
  const Region* region;
  Lifetime text;
  Lifetime running;
};

class Liveness {
 public:
  Liveness(Function& function, Opcode alloc)
      : function_(function), alloc_(alloc), definitions_(definitions(function)) {
    visit(function.body);
    // An author's mbarrier may never be invalidated, and then keeps its bytes.
    for (const size_t number : mbarriers_) allocations_[number].lifetime.last = position_;
    // What one iteration leaves in a buffer for after the loop must outlast the later iterations.
    for (const Lifetime& loop : loops_) {
      for (Allocation& each : allocations_) {
        if (each.lifetime.overlaps(loop) && each.lifetime.last > loop.last) {
          each.lifetime.first = std::min(each.lifetime.first, loop.first);
        }
      }
    }
    for (Allocation& each : allocations_) spread_over_workers(each);
  }

  std::vector<Allocation> allocations() && { return std::move(allocations_); }

 private:
  void spread_over_workers(Allocation& allocation) const {
    const Lifetime own = allocation.in_role = allocation.lifetime;
    for (const auto& [region, text, running] : workers_) {
      if (!own.overlaps(text)) continue;
      if (own.first >= text.first && own.last <= text.last) allocation.role = region;
      allocation.lifetime = {std::min(allocation.lifetime.first, running.first),
                             std::max(allocation.lifetime.last, running.last)};
    }
  }

  void visit_regions(Op& op, int start) {
    for (Region& inner : op.regions) {
      const int first = position_ + 1;
      visit(inner);
      if (op.code == Opcode::Fork) workers_.push_back({&inner, {first, position_}, {start}});
    }
    if (op.code != Opcode::Rejoin) return;
    for (Worker& worker : workers_) {
      if (worker.running.last < 0) worker.running.last = position_;
    }
  }

  void touch(Value value) {
    if (function_.type(value).kind() == Kind::View) {
      value = *buffer_operand(function_, *view_source(function_, definitions_, value));
    }
    const Op* window = definitions_[value.id];
    if (window != nullptr && is_window(window->code)) value = window->operands[0];
    const auto number = numbers_.find(value.id);
    if (number == numbers_.end()) return;
    Lifetime& lifetime = allocations_[number->second].lifetime;
    lifetime = {std::min(lifetime.first, position_), position_};
  }

  void touch_all_of(const Op& op) {
    if (op.code == Opcode::PipeCreate || op.code == Opcode::Stage || is_view(op.code)) return;
    if (is_window(op.code)) return;
    if (op.code == Opcode::Signal && alloc_ == Opcode::Alloc) {
      mbarriers_.push_back(numbers_.at(op.operands[0].id));
    }
    // A producer stands early in the text, but writes until the last wait, even if nothing reads.
    const Op& user = op.code == Opcode::PipeWait ? *definitions_[op.operands[0].id] : op;
    const size_t own = own_operands(function_, op).size();
    for (size_t i = 0; i < user.operands.size(); ++i) {
      // A scan is done with the scratch on the way there before it takes that on the way back.
      if (op.code == Opcode::Scan && i == 2 * own) ++position_;
      if (function_.type(user.operands[i]).kind() >= Kind::Shared) touch(user.operands[i]);
    }
  }

  void visit(Region& region) {
    for (Op& op : region.ops) {
      const int start = ++position_;
      if (op.code == alloc_) {
        const Type& type = function_.type(op.result());
        numbers_[op.result().id] = allocations_.size();
        allocations_.push_back(alloc_ == Opcode::Alloc
                                   ? Allocation{&op, bytes_of(type), alignment_of(type)}
                                   : Allocation{&op, columns_of(type), tmem_alignment(type)});
      }
      touch_all_of(op);
      visit_regions(op, start);
      if (op.code != Opcode::For && op.code != Opcode::While) continue;
      loops_.push_back({start, position_});
      // What a loop finds in a buffer must last for all of its iterations.
      for (Allocation& each : allocations_) {
        if (each.lifetime.first < start && each.lifetime.last > start)
          each.lifetime.last = position_;
      }
    }
  }

  const Function& function_;
  const Opcode alloc_;
  const Definitions definitions_;
  std::vector<Allocation> allocations_;
  std::unordered_map<uint32_t, size_t> numbers_;
  std::vector<Lifetime> loops_;
  std::vector<Worker> workers_;
  std::vector<size_t> mbarriers_;
  int position_ = 0;
};

/// First fit, in the order of first use, so that only the buffers that are live need looking at.
/// The large ones go first, since they are the more aligned. Returns the bytes taken.
int64_t pack(std::vector<Allocation>& allocations) {
  constexpr int kLarge = 1024;
  std::ranges::stable_sort(allocations, {}, [](const Allocation& each) {
    return std::tuple(each.bytes <= kLarge, each.lifetime.first, -each.alignment);
  });
  std::vector<const Allocation*> placed;
  int64_t total = 0;
  for (Allocation& next : allocations) {
    next.offset = 0;
    if (next.bytes <= kLarge) {
      std::erase_if(placed, [&](const Allocation* other) {
        return other->lifetime.last < next.lifetime.first;
      });
    }
    for (const Allocation* taken : placed) {
      if (!next.overlaps(*taken) || taken->offset >= next.offset + next.bytes) continue;
      const int64_t end = std::max(next.offset, taken->offset + taken->bytes);
      next.offset = (end + next.alignment - 1) / next.alignment * next.alignment;
    }
    placed.insert(std::ranges::upper_bound(placed, next.offset, {}, &Allocation::offset), &next);
    total = std::max(total, next.offset + next.bytes);
  }
  return total;
}

std::vector<Allocation> with_small_ones_apart(std::vector<Allocation> allocations,
                                              const Tuning& tuning) {
  int64_t spare = tuning.spare_shared_bytes;
  for (Allocation& each : allocations) {
    if (each.bytes > tuning.small_buffer_bytes || each.bytes > spare) continue;
    spare -= each.bytes;
    each.lifetime.last = std::numeric_limits<int>::max();
  }
  return allocations;
}

}  // namespace

int64_t assign_columns(Function& function) {
  std::vector<Allocation> allocations = Liveness(function, Opcode::TmemAlloc).allocations();
  const int64_t columns = pack(allocations);
  for (const Allocation& each : allocations) each.op->attributes = {each.offset};
  return columns;
}

void allocate_shared_memory(Function& function, const Context& context) {
  std::vector<Allocation> tight = Liveness(function, Opcode::Alloc).allocations();
  std::vector<Allocation> roomy = with_small_ones_apart(tight, context.tuning());
  const bool has_room = pack(roomy) <= shared_budget(function, context.target);
  if (!has_room) pack(tight);
  for (const Allocation& each : has_room ? roomy : tight) each.op->attributes = {each.offset};
}

}  // namespace despina::gpu
