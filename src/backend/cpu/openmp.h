#pragma once

// After each of PyTorch's operators, its OpenMP threads spin for milliseconds on every processor.
// Threads of our own would have to compete with them, so a launch borrows them instead.

namespace despina::backend::cpu::openmp {

/// Looks for PyTorch in this process, without loading it.
void look_for_pytorch();

/// Has the calling thread's team run `task` and returns at once, with the number of threads that
/// will. If that is not zero, the same thread must call `finish`.
int start(void (*task)(void*), void* argument);

/// The number in its team of a thread that runs a task; never 0, which is the starting thread's.
int thread_number();

/// Waits until the whole team has returned from the task.
void finish();

}  // namespace despina::backend::cpu::openmp
