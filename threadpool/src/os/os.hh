// What the library needs from the operating system.
#pragma once

#include <pthread.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

namespace threadpool::detail::os {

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

// A thread that has run all its user code. Destroying this waits out the thread's last
// instructions and frees its stack.
class ExitedThread {
public:
    ExitedThread() noexcept = default;
    explicit ExitedThread(pthread_t id) noexcept : id_(id), owned_(true) {}
    ExitedThread(const ExitedThread&) = delete;
    ExitedThread& operator=(const ExitedThread&) = delete;
    ~ExitedThread();

    void swap(ExitedThread& other) noexcept {
        std::swap(id_, other.id_);
        std::swap(owned_, other.owned_);
        std::swap(process_, other.process_);
    }

private:
    pthread_t id_{};
    bool owned_ = false;
    ProcessStamp process_;
};

class ThreadBody {
public:
    ThreadBody() = default;
    ThreadBody(const ThreadBody&) = delete;
    ThreadBody& operator=(const ThreadBody&) = delete;
    virtual ~ThreadBody() = default;

    virtual void run() = 0;

    // Called on the thread after its thread_local destructors, however run() ended. Swap `self`
    // with the place that a joiner looks in.
    virtual void exited(ExitedThread& self) noexcept = 0;
};

// Throws std::system_error.
void start_thread(std::unique_ptr<ThreadBody> body);

// The same for a thread that is to apply its own ThreadSettings, and has signals blocked until
// then. It can use `stack_size` bytes of stack, or the system's default for 0.
void start_worker_thread(std::unique_ptr<ThreadBody> body, std::size_t stack_size);

// Throws std::invalid_argument, naming stack_size, if no thread can have it.
void check_stack_size(std::size_t stack_size);

// What a thread that is started with 0 can use.
std::size_t default_stack_size() noexcept;

// CPUs that the machine has, at least 1. Cached.
std::size_t cpu_count() noexcept;

// The calling thread's CPU, or -1. It may exceed cpu_count().
int current_cpu() noexcept;

// Throws std::invalid_argument, naming the format, if it is null or malformed.
std::string format_worker_name(const char* format, std::size_t index);

// Names the calling thread. If the system's name must be shortened, the index stays in it.
void name_worker(const char* format, std::size_t index);

// For a lent thread between loans. Only the system's name changes, and no hook fires.
void name_idle_thread() noexcept;

}  // namespace threadpool::detail::os
