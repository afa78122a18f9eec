#include <atomic>

std::atomic<int> entries{0};
std::atomic<int> logged{0};
std::atomic<int> unregistered{0};

struct SmallContext {
    static void enter() { ++entries; }
};

#define THREADPOOL_TASK_CONTEXT SmallContext
#define THREADPOOL_THREAD_UNREGISTER() ++unregistered
#define L_EXC(message) ++logged
#include "mixed.hh"
#include "support/support.hh"

TEST_CASE("files that disagree on the task context and L_EXC each get their own") {
    const auto counts_of = [](void (*use)()) {
        use();
        return std::pair(entries.exchange(0), logged.exchange(0));
    };
    CHECK(counts_of(use_every_door) == std::pair(doors, 1));
    CHECK(counts_of(use_other_hooks) == std::pair(100 * doors, 100));
    CHECK(counts_of(use_no_hooks) == std::pair(0, 0));
}

TEST_CASE("thread hooks from different files all fire") {
    const int before = unregistered;
    CHECK(ThreadPool<>("W", 1).async(system_name).get() == "App:W");
    CHECK(unregistered == before + 1);
}

TEST_CASE("a Thread has the L_EXC of the file that runs it") {
    struct Thrower : Thread<Thrower> {
        static const char* name() { return "thrower"; }
        void operator()() const { throw Boom{}; }
    };
    Thrower().run();
    CHECK(logged.exchange(0) == 1);
}
