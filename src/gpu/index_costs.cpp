#include "gpu/index_costs.h"

#include <map>

namespace despina::gpu {

using namespace ir;

namespace {

struct IndexCost {
  std::string_view subject;
  int selections = 0;
  int shuffles = 0;
  int shared_accesses = 0;

  void count(Opcode code) {
    switch (code) {
      case Opcode::Select: ++selections; break;
      case Opcode::Shuffle: ++shuffles; break;
      case Opcode::LoadShared:
      case Opcode::StoreShared:
      case Opcode::LoadMatrix:
      case Opcode::StoreMatrix: ++shared_accesses; break;
      default: break;
    }
  }

  std::string text() const {
    std::string costs;
    const auto mention = [&](int count, std::string_view one, std::string_view several) {
      if (count == 0) return;
      costs.append(costs.empty() ? "" : ", ").append(std::to_string(count) + " ");
      costs.append(count == 1 ? one : several);
    };
    mention(selections, "selection", "selections");
    mention(shuffles, "shuffle", "shuffles");
    mention(shared_accesses, "access to shared memory", "accesses to shared memory");
    return std::string(subject) + ": " +
           (costs.empty() ? "registers are only renamed" : costs + " in each thread");
  }
};

std::string_view subject_of(Opcode code) {
  if (code == Opcode::Position || code == Opcode::Extract) return "index";
  if (code == Opcode::Slice) return "slice";
  return code == Opcode::Concat ? "concatenation" : "";
}

}  // namespace

Remarks describe_indexing(const Function& source, const Function& optimised,
                          const Function& threads) {
  std::map<Location, IndexCost> costs;
  for (const Function* function : {&source, &optimised}) {
    walk(function->body, [&](const Op& op) {
      if (!subject_of(op.code).empty())
        costs.try_emplace(op.location, IndexCost{subject_of(op.code)});
    });
  }
  walk(threads.body, [&](const Op& op) {
    if (const auto found = costs.find(op.location); found != costs.end())
      found->second.count(op.code);
  });
  Remarks remarks;
  for (const auto& [location, cost] : costs) remarks.push_back({location, cost.text()});
  return remarks;
}

}  // namespace despina::gpu
