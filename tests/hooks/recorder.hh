// A trace header that records every hook.
#pragma once

#include <cstdint>

#include "threadpool/base/hooks.hh"

namespace recorder {

void exception(const char* message);
void registered(threadpool::NativeThread thread, const char* name);
void unregistered();
void event(threadpool::Event event, std::uint64_t amount);

inline thread_local int request = 0;
inline thread_local int entered = 0;  // Contexts that this thread is inside.

// Carries `request` from the submitter to the task.
struct Context {
    class Entered {
    public:
        explicit Entered(int carried) : outer_(request) { request = carried, ++entered; }
        Entered(const Entered&) = delete;
        Entered& operator=(const Entered&) = delete;
        ~Entered() { request = outer_, --entered; }

    private:
        int outer_;
    };

    Entered enter() const { return Entered(carried); }

    int carried = request;
};

}  // namespace recorder

#define L_EXC(message) recorder::exception("" message)
#define THREADPOOL_THREAD_REGISTER(pthread, name) recorder::registered(pthread, name)
#define THREADPOOL_THREAD_UNREGISTER() recorder::unregistered()
#define THREADPOOL_THREAD_NAME_PREFIX "App:"
#define THREADPOOL_TRACE_EVENT(kind, amount) recorder::event(kind, amount)
#define THREADPOOL_TASK_CONTEXT recorder::Context
