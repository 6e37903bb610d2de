#include "backend/cpu/kernel.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <new>
#include <optional>
#include <vector>

#include "backend/cpu/fibers.h"
#include "backend/cpu/image.h"
#include "backend/cpu/openmp.h"
#include "backend/cpu/pool.h"
#include "backend/cpu/shares.h"
#include "backend/cpu/thread_count.h"
#include "check/interpreter/diagnostics.h"
#include "cpu/abi.h"
#include "ir/evaluate.h"
#include "ir/library.h"

namespace despina::backend::cpu {
namespace {

using despina::cpu::Activity;
using despina::cpu::Context;
using despina::cpu::kManifestSymbol;
using despina::cpu::kProgramSymbol;
using despina::cpu::kScratchAlignment;
using despina::cpu::Manifest;
using despina::cpu::Site;

using Clock = std::chrono::steady_clock;

/// A launch that does less work is over before another thread could be of use.
constexpr int64_t kInlineWork = int64_t{1} << 14;
constexpr int64_t kWorkPerTick = int64_t{1} << 18;
constexpr int64_t kProgramWork = 32;
constexpr std::chrono::milliseconds kPollInterval{50};
/// If no program has started for this long, a waiting one may need one that has not.
constexpr std::chrono::microseconds kStall{500};
/// If all that run have done nothing but wait for this long, and no more can start, they never
/// will.
constexpr std::chrono::seconds kDeadlock{3};
/// More programs than any GPU holds at once. Kernels with very large tiles get fewer.
constexpr int64_t kMostFibers = 8192;
constexpr int64_t kLeastFibers = 1024;
constexpr int64_t kMostFiberScratch = int64_t{1} << 30;
constexpr int64_t kCacheBytesPerThread = int64_t{2} << 20;
constexpr int kSpinsPerYield = 32;

/// A loaded kernel.
struct Code {
  Image image;
  despina::cpu::Program program;
  Manifest manifest;
  std::vector<std::optional<ir::LibraryCall>> library;  ///< By site.
  /// A spill of 64 bytes takes more than 8 bytes of code. The rest is for services and signals.
  size_t stack_bytes;

  explicit Code(std::string_view object)
      : image(object),
        program(reinterpret_cast<despina::cpu::Program>(
            const_cast<char*>(image.symbol(kProgramSymbol).data()))),
        manifest(Manifest::decode(image.symbol(kManifestSymbol))),
        stack_bytes(8 * object.size() + (size_t{128} << 10)) {
    for (const Site& site : manifest.sites) {
      std::optional<ir::LibraryCall>& call = library.emplace_back();
      if (site.code != ir::Opcode::LibCall) continue;
      call.emplace(site.text, std::span(site.scalars).first(site.scalars.size() - 1),
                   site.scalars.back());
    }
  }
};

/// The calling thread's scratch memory, borrowed: a signal handler that runs during a launch may
/// start another.
class ScratchLoan {
 public:
  explicit ScratchLoan(int64_t bytes) : block_(std::exchange(spare(), {})) {
    if (block_.bytes >= bytes) return;
    block_.memory.reset();
    block_.memory.reset(std::aligned_alloc(kScratchAlignment, bytes));
    if (block_.memory == nullptr) throw std::bad_alloc();
    block_.bytes = bytes;
  }
  ScratchLoan(const ScratchLoan&) = delete;
  ScratchLoan& operator=(const ScratchLoan&) = delete;
  ~ScratchLoan() { spare() = std::move(block_); }

  void* memory() const { return block_.memory.get(); }

 private:
  struct Free {
    void operator()(void* memory) const { std::free(memory); }
  };
  struct Block {
    std::unique_ptr<void, Free> memory;
    int64_t bytes = 0;
  };

  static Block& spare() {
    thread_local Block block;
    return block;
  }

  Block block_;
};

/// One run of a kernel. It starts on the caller's thread alone, and invites others once it is
/// clear that there is enough work.
class Run final : Job {
 public:
  Run(const Code& code, const HostLaunch& host)
      : code_(code),
        host_(host),
        programs_(int64_t{host.grid[0]} * host.grid[1] * host.grid[2]),
        threads_(static_cast<int>(std::min<int64_t>(thread_count(), programs_))),
        shares_(programs_, threads_, code.manifest.waits) {}

  void run() {
    if (programs_ > kInlineWork / (code_.manifest.work + kProgramWork)) recruit();
    work(0);
    while (recruited_ && !dismiss(kPollInterval)) poll();
    if (error_) std::rethrow_exception(error_);
  }

 private:
  /// What the stacks of one thread share.
  struct Crew {
    int number = 0;  ///< The caller's thread has 0.
    Fibers fibers;
    int64_t started_when_seen = -1;  ///< How many programs had started when it last looked,
    Clock::time_point seen{};        ///< and since when that has been so.
    int64_t stirs_when_seen = -1;
    Clock::time_point stirred{};
  };

  /// One stack that runs programs.
  struct Thread : Context {
    Run* launch = nullptr;
    Crew* crew = nullptr;
    bool is_fiber = false;
    bool is_new = true;
    int spins = 0;
  };

  void help(int number) override { work(number); }

  void recruit() {
    if (!std::exchange(recruited_, true)) invite(threads_ - 1);
  }

  void fail(std::exception_ptr error) {
    if (!stopped_.exchange(true)) error_ = std::move(error);
  }

  /// Nothing may be thrown through compiled code, or on a thread of the pool.
  template <typename Action>
  void guarded(Action action) {
    try {
      action();
    } catch (...) {
      fail(std::current_exception());
    }
  }

  void poll() {
    if (host_.poll != nullptr && !stopped_) guarded(host_.poll);
  }

  /// About what the caches could keep of the launch's output, beside its input.
  int64_t cache_bytes() const { return std::max(threads_, 8) * kCacheBytesPerThread; }

  /// From what its first program stored, a thread guesses how much the launch will.
  void foresee_output(Thread& thread) const {
    const int64_t stored = cache_bytes() - thread.cache_room;
    if (stored > cache_bytes() / programs_) thread.cache_room = 0;
  }

  Thread new_thread(Crew& crew, bool is_fiber) {
    return {{kInlineWork, cache_bytes(), host_.grid, on_tick, on_print, on_library},
            this,
            &crew,
            is_fiber};
  }

  void work(int number) {
    Crew crew{number};
    Thread thread = new_thread(crew, false);
    guarded([&] { take_programs(thread, ScratchLoan(code_.manifest.scratch_bytes).memory()); });
    while (crew.fibers.size() != 0) guarded([&] { wait(thread, true); });
  }

  void take_programs(Thread& thread, void* scratch) {
    guarded([&] {
      shares_.deal(thread.crew->number, [&](Shares::Range range) {
        run_programs(thread, scratch, range.first, range.count);
        return !stopped_;
      });
    });
#if defined(__x86_64__)
    // Only this orders the stores that bypassed the caches.
    if (thread.cache_room < 0) __builtin_ia32_sfence();
#endif
  }

  void run_programs(Thread& thread, void* scratch, int64_t first, int64_t count) {
    const Grid& grid = host_.grid;
    auto x = static_cast<int32_t>(first % grid[0]);
    auto y = static_cast<int32_t>(first / grid[0] % grid[1]);
    auto z = static_cast<int32_t>(first / grid[0] / grid[1]);
    for (; count > 0 && !stopped_.load(std::memory_order_relaxed); --count) {
      const int32_t status = code_.program(host_.arguments.data(), &thread, scratch, x, y, z);
      if (status != 0) throw failed_assertion(code_.manifest.sites.at(status - 1), {x, y, z});
      if (std::exchange(thread.is_new, false)) foresee_output(thread);
      thread.budget -= code_.manifest.work + kProgramWork;
      if (thread.budget < 0) tick(thread);
      if (++x != grid[0]) continue;
      x = 0;
      if (++y != grid[1]) continue;
      y = 0;
      ++z;
    }
  }

  static KernelFault failed_assertion(const Site& site, const Grid& id) {
    return KernelFault("assertion failed: " + site.text + ", in program (" + std::to_string(id[0]) +
                           ", " + std::to_string(id[1]) + ", " + std::to_string(id[2]) + ")",
                       site.frames);
  }

  void tick(Thread& thread) {
    thread.budget = kWorkPerTick;
    if (thread.is_fiber) return thread.crew->fibers.pause();
    thread.crew->fibers.take_turns();
    if (thread.crew->number != 0) return;
    recruit();
    const Clock::time_point now = Clock::now();
    if (polled_ == Clock::time_point{}) polled_ = now;
    if (now - polled_ < kPollInterval) return;
    polled_ = now;
    poll();
  }

  void wait(Thread& thread, bool is_idle) {
    relax();
    const bool has_company = thread.crew->fibers.size() != 0;
    if (++thread.spins % kSpinsPerYield != 0 && !(is_idle && has_company)) return;
    if (!is_idle) stir();
    tick(thread);
    if (thread.is_fiber) return;
    sched_yield();
    break_stall(*thread.crew);
  }

  void stir() {
    stirs_.fetch_add(1, std::memory_order_relaxed);
  }

  /// Starts further programs if those that run may be waiting for them.
  void break_stall(Crew& crew) {
    const int64_t started = shares_.started();
    const int64_t stirs = stirs_.load(std::memory_order_relaxed);
    const Clock::time_point now = Clock::now();
    if (std::exchange(crew.started_when_seen, started) != started) crew.seen = now;
    if (std::exchange(crew.stirs_when_seen, stirs) != stirs) crew.stirred = now;
    if (started >= programs_ || stopped_ || now - crew.seen < kStall) return;
    // A turn takes longer with each fiber, so a barrier gains them ever faster.
    const int64_t wanted = crew.stirred > crew.seen ? 1 : 1 + std::ssize(crew.fibers) / 4;
    int64_t added = 0;
    while (added < std::min(wanted, programs_ - started) && add_fiber(crew)) ++added;
    if (added != 0 || now - std::max(crew.seen, crew.stirred) < kDeadlock) return;
    throw Error("every program that has started is waiting, but " +
                std::to_string(programs_ - started) + " of the " + std::to_string(programs_) +
                " cannot start before others end: on the CPU the limit is " +
                std::to_string(most_fibers()) +
                " waiting programs, or as many as memory holds. Use a smaller grid");
  }

  int64_t most_fibers() const {
    const int64_t fitting = kMostFiberScratch / (code_.manifest.scratch_bytes + 1);
    return std::clamp(fitting, kLeastFibers, kMostFibers);
  }

  bool add_fiber(Crew& crew) {
    const auto body = [this, &crew](void* scratch) {
      Thread thread = new_thread(crew, true);
      take_programs(thread, scratch);
    };
    if (fibers_ >= most_fibers()) return false;
    if (!crew.fibers.add(code_.stack_bytes, code_.manifest.scratch_bytes, body)) return false;
    ++fibers_;
    return true;
  }

  static int32_t on_tick(Context* context, Activity activity) {
    Thread& thread = *static_cast<Thread*>(context);
    Run& launch = *thread.launch;
    launch.guarded([&] {
      if (activity != Activity::Working) return launch.wait(thread, activity == Activity::Idle);
      if (launch.code_.manifest.waits) launch.stir();
      launch.tick(thread);
    });
    return launch.stopped_ ? 1 : 0;
  }

  static void on_print(Context* context, int32_t site, const uint64_t* values, int32_t x, int32_t y,
                       int32_t z) {
    Run& launch = *static_cast<Thread*>(context)->launch;
    launch.guarded([&] { print(launch.code_.manifest.sites[site], values, {x, y, z}); });
  }

  static void print(const Site& site, const uint64_t* values, const Grid& id) {
    const ir::Op op{.code = site.code, .attributes = site.attributes, .text = site.text};
    const size_t size = ir::Type(ir::Scalar::I32, site.shape).size();
    std::vector<check::interpreter::Operand> operands;
    for (const ir::Scalar scalar : site.scalars) {
      operands.push_back({ir::Type(scalar, site.shape), {values + operands.size() * size, size}});
    }
    std::string lines;
    for (size_t index = 0; index < size; ++index) {
      lines += check::interpreter::printed_line(op, operands, index, id);
    }
    static_cast<void>(std::fwrite(lines.data(), 1, lines.size(), stdout));
    static_cast<void>(std::fflush(stdout));
  }

  static void on_library(Context* context, int32_t site, uint64_t* values, int32_t lanes) {
    const Code& code = static_cast<Thread*>(context)->launch->code_;
    if (code.manifest.sites[site].code == ir::Opcode::Clock) values[0] = ir::clock_now();
    const std::optional<ir::LibraryCall>& call = code.library[site];
    const size_t arity = code.manifest.sites[site].scalars.size() - 1;
    std::array<uint64_t, ir::LibraryCall::kMaxOperands> operands{};
    for (int32_t lane = 0; call && lane < lanes; ++lane) {
      for (size_t i = 0; i < arity; ++i) operands[i] = values[i * lanes + lane];
      values[lane] = (*call)(operands.data());
    }
  }

  const Code& code_;
  const HostLaunch& host_;
  const int64_t programs_;
  const int threads_;
  Shares shares_;

  // The caller's thread alone uses these.
  bool recruited_ = false;
  Clock::time_point polled_{};

  std::atomic<bool> stopped_ = false;
  std::exception_ptr error_;
  std::atomic<int64_t> fibers_ = 0;
  /// It grows while any program does more than wait.
  std::atomic<int64_t> stirs_ = 0;
};

}  // namespace

struct CpuKernel::State : Code {
  using Code::Code;
};

CpuKernel::CpuKernel(std::string_view object) : state_(std::make_unique<State>(object)) {
  openmp::look_for_pytorch();
  prepare_pool();
}

CpuKernel::~CpuKernel() = default;

void CpuKernel::launch(const Launch& launch) const {
  ensure(std::ssize(launch.arguments) >= state_->manifest.parameters,
         "a launch has too few arguments");
  if (std::ranges::min(launch.grid) > 0) Run(*state_, launch).run();
}

}  // namespace despina::backend::cpu
