#include "order.h"

#include <algorithm>

namespace executor {

void Clock::raise(size_t agent, uint32_t epoch) {
  if (epochs_.size() <= agent) epochs_.resize(agent + 1);
  epochs_[agent] = std::max(epochs_[agent], epoch);
}

void Clock::merge(const Clock& other) {
  const size_t count = other.epochs_.size();
  if (epochs_.size() < count) epochs_.resize(count);
  for (size_t agent = 0; agent < count; ++agent) {
    epochs_[agent] = std::max(epochs_[agent], other.epochs_[agent]);
  }
}

void Knowledge::merge(const Knowledge& other) {
  seen.merge(other.seen);
  fenced.merge(other.fenced);
  handed.merge(other.handed);
  fenced_changes = std::max(fenced_changes, other.fenced_changes);
}

void record(History& history, Access access, const Clock& seen) {
  const auto is_same_source = [&](const Access& earlier) {
    return earlier.agent == access.agent && earlier.kind == access.kind &&
           earlier.parts == access.parts;
  };
  if (access.kind == Access::Kind::Read || access.kind == Access::Kind::Atomic) {
    const auto earlier = std::ranges::find_if(history, is_same_source);
    if (earlier == history.end()) return history.push_back(access);
    const bool is_over =
        earlier->lane == Access::kWholeWarp || earlier->epoch <= seen[access.agent];
    if (!is_over && earlier->lane != access.lane) access.lane = Access::kSeveralLanes;
    *earlier = access;
    return;
  }
  for (Access& earlier : history) earlier.parts &= ~access.parts;
  std::erase_if(history, [](const Access& earlier) { return earlier.parts == 0; });
  history.push_back(access);
}

}  // namespace executor
