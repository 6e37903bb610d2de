// A wrong phase or count shows later, as a race or a deadlock. These lines lead back to it.

#include "check/simulator/program.h"

namespace despina::check::simulator {

std::string describe_state(const Program& program, const Mbarrier& mbarrier) {
  const auto last = [&](const ir::Op* op) {
    return op == nullptr ? "" : " (last " + describe(program.function, *op) + ")";
  };
  std::string text = ", from " + describe(program.function, *mbarrier.initialised.op) +
                     ", is in phase " + std::to_string(mbarrier.phase) + " with " +
                     std::to_string(mbarrier.arrivals - mbarrier.pending) + " of " +
                     std::to_string(mbarrier.arrivals) + " arrivals" + last(mbarrier.last_arrival);
  if (mbarrier.bytes == 0) return text;
  return text + "; it expects " + std::to_string(mbarrier.bytes + mbarrier.brought) + " bytes" +
         last(mbarrier.last_expectation) + ", but copies bring " +
         std::to_string(mbarrier.brought) + last(mbarrier.last_load.op);
}

std::string describe_last_wait(const Program& program, const Warp& warp) {
  if (warp.last_wait == nullptr) return "";
  const bool is_waiting = warp.state == Warp::State::Waiting;
  const std::string text = "\n  " + describe(program.function, *warp.last_wait) +
                           (is_waiting ? " waits" : " last waited") + " for a phase of parity " +
                           std::to_string(warp.awaited_parity) + " to end";
  const auto found = program.mbarriers.find(warp.awaited);
  if (found == program.mbarriers.end()) return text;
  return text + ". Its mbarrier" + describe_state(program, found->second);
}

std::string describe_unawaited(const Program& program, const Warp& warp) {
  constexpr int kMostLines = 2;
  std::string text;
  int lines = 0;
  for (const auto& [address, mbarrier] : program.mbarriers) {
    const bool is_told = warp.last_wait != nullptr && warp.awaited == address;
    const bool has_load = !program.timeline.is_seen(mbarrier.last_load.event, warp.index);
    const Access& work = has_load ? mbarrier.last_load : mbarrier.last_commit;
    if (is_told || program.timeline.is_seen(work.event, warp.index)) continue;
    if (++lines > kMostLines) break;
    text += "\n  warp " + std::to_string(warp.place) + " has not waited for " +
            describe(program.function, *work.op) + ". Its mbarrier" +
            describe_state(program, mbarrier);
  }
  return text + describe_uncommitted(program);
}

std::string describe_uncommitted(const Program& program) {
  std::string text;
  for (const Warp& warp : program.warps) {
    if (warp.tmem.committed == warp.tmem.products) continue;
    if (warp.current == warp.tmem.last.op) continue;
    text += "\n  no commit follows " + describe(program.function, *warp.tmem.last.op);
  }
  return text;
}

}  // namespace despina::check::simulator
