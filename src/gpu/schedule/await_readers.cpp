// A TMA load into a tile that a wgmma is still reading seldom shows, because the load takes longer
// than the product. It does on a busy GPU. Where both surely name one tile, a wait is added.
// The same goes for tcgen05, where the role waits for no mbarrier between the two.

#include <algorithm>
#include <map>
#include <optional>
#include <tuple>

#include "gpu/queries.h"
#include "gpu/schedule/schedule.h"
#include "ir/authored.h"

namespace despina::gpu {

using namespace ir;

namespace {

/// Where a view's first element lies: its words, offset and slice.
using Start = std::tuple<Value, int64_t, int64_t>;

/// For each tile that a wgmma may be reading, the fewest wgmmas that have begun since.
using Reading = std::map<Start, int64_t>;

void merge(Reading& into, const Reading& other) {
  for (const auto& [start, later] : other) {
    int64_t& known = into.try_emplace(start, later).first->second;
    known = std::min(known, later);
  }
}

void await(Reading& reading, int64_t running) {
  std::erase_if(reading, [&](const auto& entry) { return entry.second >= running; });
}

class ReaderAwaiter {
 public:
  explicit ReaderAwaiter(Function& function)
      : function_(function),
        definitions_(definitions(function)),
        has_tcgen05_(contains(function.body, Opcode::TmemMultiply)) {
    Reading reading;
    visit(function.body, reading);
  }

  void run() {
    add_waits(function_.body);
    std::vector<Op>& ops = function_.body.ops;
    ops.insert(ops.begin(), allocations_.begin(), allocations_.end());
  }

 private:
  void add_waits(Region& region) {
    std::vector<Op> ops;
    for (Op& op : region.ops) {
      for (Region& inner : op.regions) add_waits(inner);
      if (const auto wait = waits_.find(&op); wait != waits_.end())
        add_wait(ops, wait->second, op.location);
      ops.push_back(std::move(op));
    }
    region.ops = std::move(ops);
  }

  void add_wait(std::vector<Op>& ops, int64_t running, Location location) {
    if (!has_tcgen05_) return ops.push_back({Opcode::MmaWait, location, {}, {}, {running}});
    const Value word = function_.new_value(Type::counted(Kind::Words, 1));
    allocations_.push_back({Opcode::Alloc, location, {}, {word}, {}, "a wait for products"});
    allocations_.push_back({Opcode::Keep, location, {word}});
    add_tcgen05_wait(function_, ops, word, 0, location);
  }

  std::optional<Start> start_of(Value view) const {
    const Op* window = window_of(definitions_, view);
    if (window == nullptr) return std::nullopt;
    const Op* offset = definitions_[definitions_[view.id]->operands[1].id];
    if (offset == nullptr || offset->code != Opcode::Constant) return std::nullopt;
    return Start{window->operands[0], offset->attribute(0), window->attribute(kWindowSlice)};
  }

  void visit(const Region& region, Reading& reading) {
    for (const Op& op : region.ops) {
      switch (op.code) {
        case Opcode::Multiply: begin_product(op, reading); break;
        case Opcode::TmemMultiply: begin_reading(op, reading); break;
        case Opcode::Signal:
          if (has_tcgen05_ && op.attribute<SignalKind>(0) == SignalKind::Wait) reading.clear();
          break;
        case Opcode::MmaWait: await(reading, op.attribute(0)); break;
        case Opcode::BoxLoad: begin_load(op, reading); break;
        case Opcode::If: reading = after_either(op, reading); break;
        case Opcode::Fork: after_either(op, {}); break;
        case Opcode::For:
        case Opcode::While: follow_loop(op, reading); break;
        default: break;
      }
    }
  }

  void begin_product(const Op& product, Reading& reading) const {
    if (product.attribute<Instruction>(kMultiplyInstruction) != Instruction::Wgmma) return;
    for (auto& [start, later] : reading) ++later;
    begin_reading(product, reading);
  }

  void begin_reading(const Op& product, Reading& reading) const {
    for (const Value factor : {product.operands[0], product.operands[1]}) {
      if (const std::optional<Start> start = start_of(factor)) reading[*start] = 0;
    }
  }

  void begin_load(const Op& load, Reading& reading) {
    const std::optional<Start> start = start_of(load.operands[2]);
    const auto found = start ? reading.find(*start) : reading.end();
    if (found == reading.end()) return;
    int64_t& running = waits_.try_emplace(&load, found->second).first->second;
    running = std::min(running, found->second);
    await(reading, running);
  }

  Reading after_either(const Op& op, const Reading& before) {
    Reading after;
    for (const Region& region : op.regions) {
      Reading inside = before;
      visit(region, inside);
      merge(after, inside);
    }
    return after;
  }

  /// A loop remembers what reached its top, so that a nest takes no exponential time.
  void follow_loop(const Op& loop, Reading& reading) {
    Reading& top = at_tops_[&loop];
    merge(top, reading);
    do {
      reading = top;
      Reading inside = top;
      for (const Region& region : loop.regions) visit(region, inside);
      merge(top, inside);
    } while (top != reading);
  }

  Function& function_;
  const Definitions definitions_;
  const bool has_tcgen05_;
  std::vector<Op> allocations_;
  std::map<const Op*, Reading> at_tops_;
  std::map<const Op*, int64_t> waits_;  ///< How many wgmmas may still run at a load.
};

}  // namespace

void await_readers(Function& function, const Context& /*context*/) {
  if (contains(function.body, Opcode::Multiply) || contains(function.body, Opcode::TmemMultiply)) {
    ReaderAwaiter(function).run();
  }
}

}  // namespace despina::gpu
