// Stops in `ready_for_debugger` with pools in known states.
#include "threadpool/inspector.hh"
#include "threadpool/task.hh"

extern "C" [[gnu::noinline]] void ready_for_debugger() {
    asm volatile("");
}

static threadpool::Task<> await(threadpool::Future<void> future) {
    co_await std::move(future);
}

int main() {
    threadpool::Counters counters;
    threadpool::Options options{3};
    options.parent = &counters;
    ThreadPool<> paused("paused{}", options);
    paused.pause();
    for (int i = 0; i < 5; ++i) paused.enqueue([] {});

    ThreadPool<> pool("stuck{}", 1);
    const threadpool::Inspector inspector(pool);
    threadpool::Promise<void> promise;
    const auto never = promise.future().share();
    const threadpool::Label coroutine("coroutine");
    threadpool::spawn(pool, await(never.future()));
    const threadpool::Label waiter("two\n\"lines\"");
    pool.enqueue([never] { never.wait(); });
    const threadpool::Label behind("behind");
    pool.enqueue(threadpool::Priority{7}, [] {});
    for (std::size_t waiting = 0; waiting != 2 || pool.stats().completed != 1;) {
        waiting = 0;
        for (const threadpool::TaskInfo& task : inspector.tasks())
            waiting += task.waits_for.empty() ? 0U : 1U;
    }
    ready_for_debugger();
    promise.set_value();
}
