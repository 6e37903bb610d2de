#include "toolchain/process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>

#include "despina/error.h"
#include "toolchain/paths.h"

namespace despina::toolchain {
namespace {

constexpr size_t kMostOutput = size_t{256} << 20;

/// Returns an `errno`, or zero.
int spawn(pid_t& id, const Strings& arguments, int output) {
  std::vector<char*> pointers;
  for (const std::string& argument : arguments) {
    pointers.push_back(const_cast<char*>(argument.c_str()));
  }
  pointers.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  const int code = ::posix_spawn(&id, pointers[0], &actions, nullptr, pointers.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  return code;
}

}  // namespace

Process::Process(const Strings& arguments) {
  ensure(!arguments.empty(), "a process needs a program");
  program_ = arguments[0];
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) {
    throw ToolError(concat({program_, " cannot start: ", error_text(errno)}));
  }
  const int code = spawn(id_, arguments, ends[1]);
  ::close(ends[1]);
  if (code != 0) {
    ::close(ends[0]);
    // Of a file that is there, ENOENT means that the loader which it names is not.
    const bool lacks_loader = code == ENOENT && is_file(program_);
    throw ToolError(
        concat({program_, " cannot start: ",
                lacks_loader ? "the interpreter that it names is missing" : error_text(code)}));
  }
  output_ = ends[0];
}

Process::~Process() {
  ::close(output_);
  if (id_ < 0) return;
  ::kill(id_, SIGKILL);
  reap();
}

int Process::reap() {
  int status = 0;
  while (::waitpid(id_, &status, 0) < 0 && errno == EINTR) {
  }
  id_ = -1;
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

ProcessResult Process::wait(int limit_seconds) {
  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + std::chrono::seconds(limit_seconds);
  ProcessResult result;
  std::array<char, 16384> buffer{};
  while (true) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
    if (left <= 0) {
      throw ToolError(
          concat({program_, " did not finish in ", std::to_string(limit_seconds), " s"}));
    }
    pollfd watched{.fd = output_, .events = POLLIN};
    if (::poll(&watched, 1, static_cast<int>(left)) <= 0) continue;
    const ssize_t count = ::read(output_, buffer.data(), buffer.size());
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) break;
    result.output.append(buffer.data(), count);
    if (result.output.size() > kMostOutput) {
      throw ToolError(concat({program_, " printed more than ", human_size(kMostOutput)}));
    }
  }
  result.status = reap();
  return result;
}

ProcessResult run_process(const Strings& arguments, int limit_seconds) {
  return Process(arguments).wait(limit_seconds);
}

}  // namespace despina::toolchain
