// What the library needs from the operating system.
#pragma once

#include <atomic>
#include <cfenv>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <string>
#include <system_error>
#include <utility>

#include "../base/errors.hh"
#include "../base/hooks.hh"
#include "../options.hh"

namespace threadpool::detail::os {

// What the library needs from the operating system. windows.ipp has all of it for Windows.
// Elsewhere posix.ipp has most, and linux.ipp, macos.ipp or bsd.ipp the rest.

// Processes.

// Goes up by one in the child of each fork().
extern std::atomic<std::uint32_t> forks;

// Remembers the process that it was made in.
class ProcessStamp {
public:
    // True in a forked child, where the threads are gone and their locks may be held for ever.
    bool is_forked_child() const noexcept {
        return forks.load(std::memory_order_relaxed) != forks_;
    }

private:
    std::uint32_t forks_ = forks.load(std::memory_order_relaxed);
};

// As pthread_atfork, whose arguments may be null. It does nothing on Windows.
void at_fork(void (*prepare)(), void (*in_parent)(), void (*in_child)()) noexcept;

// Has `release` called if this copy of the library is unloaded, and not if the process exits. Call
// it once for each function. Only ELF systems do it.
void at_unload(void (*release)() noexcept) noexcept;

// Threads.

// A thread that has run all its user code. Destroying this waits until no code of ours runs for it.
class ExitedThread {
public:
    ExitedThread() noexcept = default;

    // `reporter` is the thread that calls ThreadBody::exited(). `handle` is the system's own.
    ExitedThread(NativeThread reporter, void* handle) noexcept
        : reporter_(reporter), handle_(handle) {}
    ExitedThread(const ExitedThread&) = delete;
    ExitedThread& operator=(const ExitedThread&) = delete;
    ~ExitedThread();

    void swap(ExitedThread& other) noexcept {
        std::swap(reporter_, other.reporter_);
        std::swap(handle_, other.handle_);
        std::swap(process_, other.process_);
    }

private:
    NativeThread reporter_{};
    void* handle_ = nullptr;  // Null if it is empty.
    ProcessStamp process_;
};

class ThreadBody {
public:
    ThreadBody() = default;
    ThreadBody(const ThreadBody&) = delete;
    ThreadBody& operator=(const ThreadBody&) = delete;
    virtual ~ThreadBody() = default;

    virtual void run() = 0;

    // Called after the thread's thread_local destructors, however run() ended, and perhaps on
    // another thread. Swap `self` with the place that a joiner looks in.
    virtual void exited(ExitedThread& self) noexcept = 0;
};

[[nodiscard]] std::error_code start_thread(std::unique_ptr<ThreadBody> body) noexcept;

// The same for a thread that is to apply its own ThreadSettings, and has signals blocked until
// then. It can use `stack_size` bytes of stack, or the system's default for 0.
[[nodiscard]] std::error_code start_worker_thread(std::unique_ptr<ThreadBody> body,
                                                  std::size_t stack_size) noexcept;

[[nodiscard]] std::error_code start_detached_thread(void* (*routine)(void*), void* argument);

inline void throw_unless_started(std::error_code error) {
    if (error) throw_error(std::system_error(error, "threadpool: cannot start a thread"));
}

// A thread that is started with 0 can use at least this much stack. musl's own default is 128 kB,
// and that of macOS 512 kB, which code that was written on glibc easily overflows.
inline constexpr std::size_t least_default_stack = std::size_t{2} * 1024 * 1024;

// What a thread that is started with 0 can use, and the least that may be asked for.
std::size_t default_stack_size() noexcept;
std::size_t least_stack_size() noexcept;

NativeThread current_thread() noexcept;
std::chrono::nanoseconds thread_cpu_time() noexcept;  // It is the calling thread's, so far.
void set_system_name(const std::string& name) noexcept;

// Has the calling thread take no signal but those that a fault raises. A thread that runs no task
// must not take one that the program has blocked everywhere else, in order to wait for it.
void block_signals() noexcept;

// Moves the calling thread to the lowest class for CPU and I/O. See background.hh.
void enter_background_class() noexcept;

// Our own waits are not cancellation points: an unwind from one would leave the counts wrong.
class CancellationDeferred {
public:
    CancellationDeferred() noexcept;
    CancellationDeferred(const CancellationDeferred&) = delete;
    CancellationDeferred& operator=(const CancellationDeferred&) = delete;
    ~CancellationDeferred();

private:
    [[maybe_unused]] int before_ = 0;
};

// What a thread inherits from its creator, taken from the calling thread so that others can have it
// in place of their own creators'.
class ThreadSettings {
public:
    // With the changes that `options` asks for. A pool that borrows its threads takes only those
    // settings that can always be undone. Throws std::invalid_argument, naming the option.
    explicit ThreadSettings(const Options& options);

    // To the calling thread, as worker `index`. What the system refuses stays as it is.
    void apply(std::size_t index) const noexcept;

    // The same for a thread that runs no task. See block_signals().
    void apply_without_signals() const noexcept;

    // Has the system end the calling thread's timed waits as promptly as it can.
    static void sharpen_timeouts() noexcept;

private:
    struct System;

    std::shared_ptr<const System> system_;
    std::fenv_t floating_point_{};
};

// CPUs.

// Those that the machine has, and those that this process may use. Either may be 0 if unknown.
std::size_t configured_cpus() noexcept;
std::size_t usable_cpus() noexcept;

// Call stacks.

// Stores the return addresses that lead to the caller, innermost first, and says how many. Each
// frame costs about 200 ns, so its callers are inlined.
std::size_t capture_call_stack(const void** addresses, std::size_t most) noexcept;

struct CodePlace {
    std::string module;      // Empty if unknown.
    std::uintptr_t address;  // As the module's file has it.
    std::string function;    // Empty if unknown.
};

CodePlace locate_code(const void* address);

// The rest is the same on every system.

// At least 1. Cached.
std::size_t cpu_count() noexcept;

// The calling thread's CPU, or if the system cannot say, a number that differs between threads. It
// may exceed cpu_count().
int current_cpu() noexcept;

// Throws std::invalid_argument, naming stack_size, if no thread can have it.
void check_stack_size(std::size_t stack_size);

// Throws std::invalid_argument, naming the format, if it is null or malformed.
std::string format_worker_name(const char* format, std::size_t index);

// Names the calling thread. If the system's name must be shortened, the index stays in it.
void name_worker(const char* format, std::size_t index);

}  // namespace threadpool::detail::os

namespace threadpool::detail {

// Guards the names of threads. A fork(2) holds it, so that the child gets them whole.
std::mutex& names_mutex() noexcept;

// The last stop for an exception that nobody can read: L_EXC, or else the standard error stream.

// Calls `log` inside a catch block for `error`. A null `log` stands for the L_EXC of thread.cc. If
// there is none, or it throws, this prints one line that names `thread`.
void log_error(const std::exception_ptr& error, LogException log,
               const std::string& thread) noexcept;

}  // namespace threadpool::detail
