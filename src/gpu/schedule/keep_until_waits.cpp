// Words are free for another use after the last operation that names them. A copy or a wgmma goes
// on using them after that, and the author's wait names nothing.

#include <map>
#include <set>
#include <utility>

#include "gpu/roles.h"
#include "gpu/schedule/schedule.h"

namespace despina::gpu {

using namespace ir;

namespace {

class WordKeeper {
 public:
  explicit WordKeeper(const Function& function) : words_(function.types.size()) {
    walk(function.body, [&](const Op& op) {
      if (op.code == Opcode::Window) words_[op.result().id] = op.operands[0];
      if (op.code == Opcode::Stage) words_[op.result().id] = words_[op.operands[0].id];
    });
  }

  void visit(Region& region) {
    std::vector<Op> ops;
    for (Op& op : region.ops) {
      for (Region& inner : op.regions) visit_optional(inner);
      note_start(op);
      const Location location = op.location;
      const std::set<Value> ended = words_ended_by(op);
      ops.push_back(std::move(op));
      for (const Value words : ended) ops.push_back({Opcode::Keep, location, {words}});
    }
    region.ops = std::move(ops);
  }

 private:
  /// A wait in a branch or a loop may never run.
  void visit_optional(Region& region) {
    auto before = in_flight_;
    visit(region);
    for (auto& [wait, words] : before) in_flight_[wait].merge(words);
  }

  void note_start(const Op& op) {
    static const std::map<Opcode, Opcode> kWaits = {{Opcode::CopyAsync, Opcode::CopyWait},
                                                    {Opcode::BoxStore, Opcode::BoxWait},
                                                    {Opcode::Multiply, Opcode::MmaWait}};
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

  Values words_;  ///< Of each window and view.
  std::map<Opcode, std::set<Value>> in_flight_;
};

}  // namespace

void keep_until_waits(Function& function, const Context& /*context*/) {
  for_each_role(function, [&] { WordKeeper(function).visit(function.body); });
}

}  // namespace despina::gpu
