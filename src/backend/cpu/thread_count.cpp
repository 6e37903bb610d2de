#include "backend/cpu/thread_count.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstdint>
#include <thread>

#include "despina/error.h"
#include "support/environment.h"
#include "support/files.h"
#include "toolchain/text.h"

namespace despina::backend::cpu {
namespace {

constexpr int kMostThreads = 1024;

std::atomic<int> chosen_count = 0;

/// Zero if there is none.
int64_t leading_number(std::string_view text) {
  int64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

/// Version 2 has "quota period" in one file, with "max" for no limit. Version 1 has two files, and
/// -1.
std::optional<int> quota_in(const std::string& folder) {
  std::string text = support::read_system_file(folder + "/cpu.max");
  if (text.empty()) {
    text = support::read_system_file(folder + "/cpu.cfs_quota_us") + " " +
           support::read_system_file(folder + "/cpu.cfs_period_us");
  }
  const int64_t quota = leading_number(text);
  const int64_t period = leading_number(toolchain::after(text, " "));
  if (quota <= 0 || period <= 0) return std::nullopt;
  return std::min<int64_t>((quota + period - 1) / period, kMostThreads);
}

int allowed_processors() {
  cpu_set_t set;
  // This fails only where there are more processors than the set has room for.
  if (sched_getaffinity(0, sizeof set, &set) == 0) return CPU_COUNT(&set);
  return static_cast<int>(std::thread::hardware_concurrency());
}

int default_count() {
  const std::string text = support::environment("DESPINA_NUM_THREADS");
  if (text.empty()) {
    return std::clamp(allowed_processors(), 1, cgroup_processors().value_or(kMostThreads));
  }
  int count = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, count).ptr != end || count < 1 || count > kMostThreads) {
    throw Error("DESPINA_NUM_THREADS must be a whole number from 1 to " +
                std::to_string(kMostThreads) + ", not '" + text + "'");
  }
  return count;
}

}  // namespace

std::optional<int> cgroup_processors(const std::string& root) {
  std::optional<int> limit;
  const std::string groups = support::read_system_file(root + "/proc/self/cgroup");
  // Each line is "number:controllers:path", with no controllers in version 2.
  for (const std::string_view line : toolchain::split(groups, "\n")) {
    const std::string_view rest = toolchain::after(line, ":");
    const std::string controllers(toolchain::until(rest, ":"));
    const std::string path(toolchain::after(rest, ":"));
    if (!controllers.empty() && (',' + controllers + ',').find(",cpu,") == std::string::npos)
      continue;
    const std::string mount =
        root + (controllers.empty() ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
    // Every ancestor's limit applies. In a container, only the topmost may be visible.
    for (size_t end = path.size(); end != std::string::npos;
         end = end == 0 ? std::string::npos : path.rfind('/', end - 1)) {
      const std::optional<int> quota = quota_in(mount + path.substr(0, end));
      if (quota && (!limit || quota < limit)) limit = quota;
    }
  }
  return limit;
}

int thread_count() {
  if (const int count = chosen_count; count != 0) return count;
  const int count = default_count();
  chosen_count = count;
  return count;
}

void set_thread_count(int count) {
  if (count < 0 || count > kMostThreads) {
    throw Error("the number of threads must be from 1 to " + std::to_string(kMostThreads) +
                ", not " + std::to_string(count));
  }
  chosen_count = count == 0 ? default_count() : count;
}

}  // namespace despina::backend::cpu
