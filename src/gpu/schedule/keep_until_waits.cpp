// Words are free for another use after the last operation that names them. A copy or a wgmma goes
// on using them after that, and the author's wait names nothing.

#include <map>
#include <set>
#include <utility>

#include "gpu/roles.h"
#include "gpu/schedule/schedule.h"
#include "ir/authored.h"

namespace despina::gpu {

using namespace ir;

namespace {

class WordKeeper {
 public:
  explicit WordKeeper(const Function& function) : words_(function.types.size()) {
    walk(function.body, [&](const Op& op) {
      if (op.code == Opcode::Window) words_[op.result().id] = op.operands[0];
      if (op.code == Opcode::Stage) words_[op.result().id] = words_[op.operands[0].id];
      if (op.code == Opcode::Constant) constants_.insert(op.result());
    });
  }

  void visit(Region& region) {
    std::vector<Op> ops;
    for (Op& op : region.ops) {
      visit_regions(op);
      note_start(op);
      const Location location = op.location;
      const std::set<Value> ended = op.code == Opcode::Signal ? follow(op) : words_ended_by(op);
      ops.push_back(std::move(op));
      for (const Value words : ended) ops.push_back({Opcode::Keep, location, {words}});
    }
    region.ops = std::move(ops);
  }

 private:
  /// A wait in a branch or a loop may never run, and one side of a branch ends nothing of the
  /// other.
  void visit_regions(Op& op) {
    if (op.regions.empty()) return;
    const auto before = in_flight_;
    auto after = before;
    for (Region& region : op.regions) {
      in_flight_ = op.code == Opcode::If ? before : after;
      visit(region);
      for (auto& [wait, words] : in_flight_) after[wait].merge(words);
    }
    in_flight_ = std::move(after);
  }

  void note_start(const Op& op) {
    static const std::map<Opcode, Opcode> kWaits = {{Opcode::CopyAsync, Opcode::CopyWait},
                                                    {Opcode::BoxStore, Opcode::BoxWait},
                                                    {Opcode::Multiply, Opcode::MmaWait}};
    if (op.code == Opcode::BoxLoad) {
      landing_[{op.operands[3], op.operands[4]}].insert(words_[op.operands[2].id]);
    }
    const auto wait = kWaits.find(op.code);
    if (wait == kWaits.end()) return;
    for (const Value operand : op.operands) {
      if (words_[operand.id]) in_flight_[wait->second].insert(words_[operand.id]);
    }
  }

  std::set<Value> words_ended_by(const Op& op) {
    const auto found = in_flight_.find(op.code);
    if (found == in_flight_.end() || op.attribute(0) != 0) return {};
    return std::exchange(found->second, {});
  }

  /// Returns the words that must last until this signal. A wait that may be for the same mbarrier
  /// counts as the last, or else the stages of a loop would outlive it and crowd out an epilogue.
  std::set<Value> follow(const Op& signal) {
    const Mbarrier own(signal.operands[0], signal.operands[1]);
    const auto kind = signal.attribute<SignalKind>(0);
    if (kind == SignalKind::Track) {
      const std::set<Value>& copied = in_flight_[Opcode::CopyWait];
      landing_[own].insert(copied.begin(), copied.end());
    }
    if (kind != SignalKind::Wait) return {};
    std::set<Value> ended = std::exchange(landing_[own], {});
    std::erase_if(landing_, [&](const auto& entry) {
      const auto& [words, offset] = entry.first;
      return words == own.first &&
             !(constants_.contains(offset) && constants_.contains(own.second));
    });
    return ended;
  }

  using Mbarrier = std::pair<Value, Value>;  ///< Words, and an offset in them.

  Values words_;  ///< Of each window and view.
  std::set<Value> constants_;
  std::map<Mbarrier, std::set<Value>> landing_;
  std::map<Opcode, std::set<Value>> in_flight_;
};

bool is_wgmma(const Op& op) {
  return op.code == Opcode::Multiply &&
         op.attribute<Instruction>(kMultiplyInstruction) == Instruction::Wgmma;
}

/// Whether a wait within so many operations after this product, going round, must end it.
bool is_awaited(const std::vector<Op>& ops, size_t product, size_t reach) {
  int64_t later = 0;
  for (size_t step = 1; step <= reach; ++step) {
    const Op& op = ops[(product + step) % ops.size()];
    if (op.code == Opcode::MmaWait && op.attribute(0) <= later) return true;
    later += is_wgmma(op) ? 1 : 0;
  }
  return false;
}

/// A wgmma's left factor is written to its registers anew each time, so its last run must be over.
void keep_registers(const Function& function, Region& region, const Op* owner, bool is_in_loop) {
  const bool goes_round = owner != nullptr && owner->code == Opcode::For;
  std::vector<Op>& ops = region.ops;
  for (size_t i = 0; i < ops.size(); ++i) {
    const Op& op = ops[i];
    const bool repeats = is_in_loop || op.code == Opcode::For || op.code == Opcode::While;
    for (Region& inner : ops[i].regions) keep_registers(function, inner, &op, repeats);
    if (!is_in_loop || !is_wgmma(op) || !function.type(op.operands[0]).is_in_registers()) continue;
    if (is_awaited(ops, i, ops.size() - 1 - (goes_round ? 0 : i))) continue;
    const Op wait{.code = Opcode::MmaWait, .location = op.location, .attributes = {0}};
    ops.insert(ops.begin() + static_cast<ptrdiff_t>(i++), wait);
  }
}

/// A store that outlives its program would read shared memory that another may have been given.
/// Returns whether one may be in flight at the region's end.
bool await_stores(Region& region, bool in_flight, bool ends_role) {
  std::vector<Op> ops;
  for (Op& op : region.ops) {
    const bool ends = op.code == Opcode::Exit || (ends_role && &op == &region.ops.back());
    if (ends && in_flight) ops.push_back({Opcode::BoxWait, op.location, {}, {}, {0, 1}});
    if (op.code == Opcode::BoxStore) in_flight = true;
    if (op.code == Opcode::BoxWait && op.attribute(0) == 0) in_flight = false;
    for (Region& inner : op.regions) {
      const bool repeats = op.code != Opcode::If && contains(inner, Opcode::BoxStore);
      in_flight |= await_stores(inner, in_flight || repeats, false);
    }
    ops.push_back(std::move(op));
  }
  region.ops = std::move(ops);
  return in_flight;
}

}  // namespace

void keep_until_waits(Function& function, const Context& /*context*/) {
  for_each_role(function, [&] {
    await_stores(function.body, false, true);
    WordKeeper(function).visit(function.body);
    keep_registers(function, function.body, nullptr, false);
  });
}

}  // namespace despina::gpu
