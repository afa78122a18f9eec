/// @file
/// Named threads. Link thread.cc.
#pragma once

#ifndef _WIN32
#include <pthread.h>
#include <sched.h>
#endif

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <future>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

#include "threadpool/base/hooks.hh"
#include "threadpool/os/thread_handle.hh"
#include "threadpool/version.hh"

using namespace std::chrono_literals;

/// A tag for the user's own purposes. It has no effect.
enum class ThreadPolicyType {
    regular,
    wal_writer,
    logging,
    replication,
    doc_matchers,
    doc_preparers,
    doc_indexers,
    committers,
    fsynchers,
    updaters,
    http_servers,
    binary_servers,
    http_clients,
    binary_clients,
};

/// Starts a detached thread. It throws std::system_error if it cannot, and std::invalid_argument
/// for a null routine.
void run_thread(void* (*routine)(void*), void* argument, ThreadPolicyType policy);

/// Names the calling thread, and fires the register hook. Call it as the thread starts.
void setup_thread(const std::string& name, ThreadPolicyType policy);

/// Fires the unregister hook. Call it at the end of a thread that called setup_thread().
void teardown_thread(ThreadPolicyType policy);

/// Names the calling thread. The system keeps 15 bytes of the prefix and the name, its last number
/// among them.
void set_thread_name(const std::string& name);

/// Returns the calling thread's full name, or "???". The reference is valid while the thread has
/// that name, and until 10,000 other names have gone out of use.
const std::string& get_thread_name();

/// Does the same for any thread, even one that has ended.
const std::string& get_thread_name(std::thread::id thread_id);

// Only where the system is known to have none. FreeBSD has had its own since 13.1.
#if defined(_WIN32) || defined(__APPLE__) || defined(__OpenBSD__) || defined(__NetBSD__) || \
    (defined(__FreeBSD__) && __FreeBSD__ < 13)
#define THREADPOOL_DETAIL_OWN_SCHED_GETCPU
int sched_getcpu();  ///< Returns the calling thread's CPU on Windows, and elsewhere -1.
#endif

namespace threadpool::detail {
// Returns the L_EXC of the file that is being compiled, or null. It is defined below.
[[maybe_unused]] static inline LogException local_log_hook() noexcept;
}  // namespace threadpool::detail

/// A base for a class that runs on its own thread. `Impl` has `operator()` and `name()`.
///
/// Destroying a Thread, or assigning to one, waits for its body, unless the body is the caller. An
/// exception that no join has rethrown is then reported as unhandled. `Impl`'s own members are
/// destroyed before that wait, so if the body uses them, call join() in `Impl`'s destructor.
///
/// After a move, the destination joins the run. The body goes on in the object that started it.
template <typename Impl, ThreadPolicyType policy = ThreadPolicyType::regular>
class Thread {
public:
    /// Starts the thread, unless it is running. It throws std::system_error if no thread can be
    /// made.
    void run() {
        if (thread_handle_.is_running()) return;
        // The name is read here, because the object may be half destroyed before its thread starts.
        Impl* const impl = static_cast<Impl*>(this);
        const auto body = [](void* self) { (*static_cast<Impl*>(self))(); };
        thread_handle_.start(impl->name(), body, impl, threadpool::detail::local_log_hook());
    }

    /// Lets the body carry on by itself, so that nothing waits for it. The Thread is then as if it
    /// had never run. The body must not use the object after that is destroyed.
    void detach() noexcept { thread_handle_.detach(); }

    /// Returns true once the thread has ended, thread_local destructors and all, or if it never
    /// ran. Rethrows the body's exception, once. On the thread itself it is false at once.
    bool join(std::chrono::steady_clock::time_point deadline) {
        return join<std::chrono::steady_clock::duration>(deadline);
    }

    /// Does the same, for a deadline of any precision.
    template <typename Duration>
    bool join(std::chrono::time_point<std::chrono::steady_clock, Duration> deadline) {
        using threadpool::detail::TimeBase;
        return thread_handle_.join(threadpool::detail::deadline_at(deadline, TimeBase::real));
    }

    /// Does the same, with a timeout. Any duration's max() waits for ever.
    bool join(std::chrono::milliseconds timeout = 60s) {
        return thread_handle_.join(threadpool::detail::deadline_after(timeout));
    }

    /// Does the same, for a timeout in any unit.
    template <typename Rep, typename Period>
    bool join(std::chrono::duration<Rep, Period> timeout) {
        return thread_handle_.join(threadpool::detail::deadline_after(timeout));
    }

private:
    threadpool::detail::ThreadHandle thread_handle_;
};

// thread.cc fires the thread hooks. It does not see what another file defines before its includes,
// nor the trace header if it was compiled for an installed package, so those are handed to it here.
#if !defined(THREADPOOL_DETAIL_THREAD_HOOKS) &&                                      \
    (defined(THREADPOOL_THREAD_REGISTER) || defined(THREADPOOL_THREAD_UNREGISTER) || \
     defined(THREADPOOL_THREAD_NAME_PREFIX) ||                                       \
     (defined(THREADPOOL_DETAIL_INSTALLED) && defined(THREADPOOL_TRACE_HEADER)))
#include "threadpool_trace.h"
namespace threadpool::detail {
static constexpr ThreadHooks local_thread_hooks = THREADPOOL_DETAIL_THREAD_HOOKS;
static const bool local_thread_hooks_used = use_thread_hooks(local_thread_hooks);
}  // namespace threadpool::detail
#endif

// A trace header may need more than has been included so far, and thread.cc has its L_EXC anyway.
#if defined(L_EXC) && !defined(THREADPOOL_TRACE_HEADER)
#endif

namespace threadpool::detail {
static inline LogException local_log_hook() noexcept {
#ifdef THREADPOOL_DETAIL_LOG_HOOK
    return THREADPOOL_DETAIL_LOG_HOOK;
#else
    return nullptr;
#endif
}
}  // namespace threadpool::detail
