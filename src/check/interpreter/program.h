#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "check/interpreter/accesses.h"
#include "check/interpreter/code.h"
#include "check/interpreter/races.h"
#include "check/interpreter/taint.h"

namespace despina::check::interpreter {

/// What the programs of one launch share.
struct Launch {
  Launch(const ir::Function& function, const HostLaunch& host, const InterpretOptions& options);

  const ir::Function& function;
  const HostLaunch& host;
  const InterpretOptions& options;
  Code code;
  Sites sites;
  Faults faults;
  Bounds bounds;
  std::optional<Races> races;

  /// Grows whenever memory may have changed.
  uint64_t memory_version = 0;
  /// Elements computed since `HostLaunch::poll` was last called.
  size_t work_since_poll = 0;
};

/// One program of a launch, which can be set aside while it waits for others.
class Program {
 public:
  explicit Program(Launch& launch) : launch_(launch), arena_(launch.code.arena_size) {}

  /// Becomes the program with this number, at its beginning.
  void start(ProgramNumber number);

  /// Runs until it ends, which returns true, or until others should have a turn.
  bool run();

  /// Whether running it again would only repeat what it last did.
  bool is_stuck() const { return stuck_at_version_ == launch_.memory_version; }
  [[noreturn]] void report_deadlock() const;

 private:
  Elements elements(BufferId buffer);
  Operand operand(const Instruction& instruction, size_t index);

  /// Returns false if the program should pause.
  bool execute(const Instruction& instruction);
  void map(const Instruction& instruction);
  void call(const Instruction& instruction);
  void enter_loop(const Instruction& instruction);
  void repeat_loop(const Instruction& instruction);
  bool end_round(const Instruction& instruction);
  void on_tiles(const Instruction& instruction);
  void print(const Instruction& instruction);
  void access(const Instruction& instruction);
  void atomic(const Instruction& instruction, const Site& site, ConstElements mask);

  Launch& launch_;
  std::vector<uint64_t> arena_;
  ProgramNumber number_ = 0;
  size_t position_ = 0;
  std::optional<uint64_t> stuck_at_version_;
  /// How often in this turn it has looked, in a While, at what others do.
  int polls_ = 0;
  std::optional<Taint> taint_;
  History history_;
};

}  // namespace despina::check::interpreter
