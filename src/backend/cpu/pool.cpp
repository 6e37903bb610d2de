#include "backend/cpu/pool.h"

#include <pthread.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "backend/cpu/openmp.h"

namespace despina::backend::cpu {
namespace {

/// Long enough to catch the next of a run of launches, and short enough to leave the processors to
/// other libraries' threads.
constexpr std::chrono::microseconds kSpin{60};

template <typename Condition>
bool spin_until(Condition holds) {
  const auto end = std::chrono::steady_clock::now() + kSpin;
  while (!holds()) {
    if (std::chrono::steady_clock::now() > end) return false;
    for (int i = 0; i < 4; ++i) relax();
  }
  return true;
}

/// The lock is only ever held briefly, and to sleep on it would take far longer.
std::unique_lock<std::mutex> acquire(std::mutex& mutex) {
  std::unique_lock lock(mutex, std::defer_lock);
  if (!spin_until([&] { return lock.try_lock(); })) lock.lock();
  return lock;
}

}  // namespace

class Pool {
 public:
  /// It is never destroyed, so that nothing waits for its threads at exit. A forked child has none
  /// of them, and starts afresh.
  static Pool& get() {
    static Pool* pool = [] {
      pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
      return new Pool;
    }();
    return *pool;
  }

  void invite(Job& job, int helpers) {
    const auto lock = acquire(mutex_);
    while (threads_ < helpers && add_thread()) {
    }
    open_seats(job, helpers);
  }

  bool dismiss(Job& job, std::chrono::milliseconds patience) {
    {
      const auto lock = acquire(mutex_);
      open_seats_ -= std::exchange(job.open_seats_, 0);
      std::erase(jobs_, &job);
    }
    const auto alone = [&] { return job.helpers_ == 0; };
    if (spin_until(alone)) return true;
    auto lock = acquire(mutex_);
    return left_.wait_for(lock, patience, alone);
  }

  void see_off(Job& job) {
    const auto lock = acquire(mutex_);
    --job.helpers_;
    left_.notify_all();
  }

 private:
  bool add_thread() {
    try {
      std::thread([this, number = threads_ + 1] { serve(number); }).detach();
    } catch (const std::system_error&) {
      return false;  // The process may have no more threads; the job goes on with fewer.
    }
    ++threads_;
    return true;
  }

  void open_seats(Job& job, int count) {
    if (job.open_seats_ == 0) jobs_.push_back(&job);
    job.open_seats_ += count;
    open_seats_ += count;
    for (int i = 0; i < count; ++i) invited_.notify_one();
  }

  void serve(int number) {
    pthread_setname_np(pthread_self(), "despina");
    for (;;) {
      spin_until([&] { return open_seats_ > 0; });
      auto lock = acquire(mutex_);
      invited_.wait(lock, [&] { return open_seats_ > 0; });
      Job& job = *jobs_.front();
      if (--job.open_seats_ == 0) jobs_.erase(jobs_.begin());
      --open_seats_;
      ++job.helpers_;
      lock.unlock();

      job.help(number);

      lock = acquire(mutex_);
      --job.helpers_;  // The job may be gone from here on.
      left_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable invited_;
  std::condition_variable left_;
  std::vector<Job*> jobs_;  ///< Those with open seats.
  std::atomic<int> open_seats_ = 0;
  int threads_ = 0;
};

void prepare_pool() {
  Pool::get();
}

void Job::help_as_borrowed(void* self) {
  Job& job = *static_cast<Job*>(self);
  if (--job.borrowed_seats_ < 0) return;
  ++job.helpers_;
  job.help(openmp::thread_number());
  Pool::get().see_off(job);
}

void Job::invite(int helpers) {
  if (helpers == 0) return;
  borrowed_seats_ = helpers;
  const int borrowed = openmp::start(help_as_borrowed, this);
  borrows_ = borrowed > 0;
  if (helpers > borrowed) Pool::get().invite(*this, helpers - borrowed);
}

bool Job::dismiss(std::chrono::milliseconds patience) {
  borrowed_seats_ = 0;
  if (!Pool::get().dismiss(*this, patience)) return false;
  if (std::exchange(borrows_, false)) openmp::finish();
  return true;
}

}  // namespace despina::backend::cpu
