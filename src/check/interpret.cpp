#include "check/interpret.h"

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "check/interpreter/program.h"

namespace despina::check {
namespace {

using interpreter::Program;
using interpreter::ProgramNumber;

/// More programs than any GPU holds at once, so more than a kernel can count on.
constexpr size_t kMostWaitingPrograms = 8192;

/// Runs programs in order, each to its end unless it waits for another.
class Scheduler {
 public:
  explicit Scheduler(interpreter::Launch& launch) : launch_(launch) {
    for (const int32_t extent : launch.host.grid)
      count_ *= static_cast<uint64_t>(std::max(extent, 0));
  }

  void run() {
    while (next_ < count_ || !waiting_.empty()) {
      start_until_one_ends();
      if (!resume_waiting() && !can_start() && !waiting_.empty()) {
        waiting_.front()->report_deadlock();
      }
    }
  }

 private:
  bool can_start() const { return next_ < count_ && waiting_.size() < kMostWaitingPrograms; }

  /// So at a barrier of the whole grid, all arrive before any looks again.
  void start_until_one_ends() {
    while (can_start()) {
      if (!spare_) spare_ = std::make_unique<Program>(launch_);
      spare_->start(next_++);
      if (spare_->run()) return;
      waiting_.push_back(std::move(spare_));
    }
  }

  /// Gives a turn to each that can use one, and returns whether any could.
  bool resume_waiting() {
    bool resumed = false;
    for (std::unique_ptr<Program>& program : waiting_) {
      if (program->is_stuck()) continue;
      resumed = true;
      if (program->run()) spare_ = std::move(program);
    }
    std::erase(waiting_, nullptr);
    return resumed;
  }

  interpreter::Launch& launch_;
  ProgramNumber count_ = 1;
  ProgramNumber next_ = 0;
  std::vector<std::unique_ptr<Program>> waiting_;
  /// One that has ended, whose arena the next can use.
  std::unique_ptr<Program> spare_;
};

}  // namespace

void interpret(const ir::Function& function, const HostLaunch& launch,
               const InterpretOptions& options) {
  const size_t parameters = function.body.arguments.size();
  ensure(launch.arguments.size() == parameters, "a launch needs one argument for each parameter");
  ensure(launch.storage.empty() || launch.storage.size() == parameters,
         "a launch needs storage for each parameter, or for none");
  interpreter::Launch shared(function, launch, options);
  Scheduler(shared).run();
}

}  // namespace despina::check
