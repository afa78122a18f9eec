// A task holds the only worker. An alarm on another pool notices, and says what is stuck.
#include <algorithm>
#include <cstdio>

#include "threadpool/inspector.hh"
#include "threadpool/timers.hh"

int main() {
    std::promise<void> alarm_raised;
    ThreadPool<> pool("W{}", 1);
    ThreadPool<> watchdog("watchdog", 1);  // The stuck pool could not run the alarm.
    const threadpool::Inspector inspector(pool);
    {
        const threadpool::Label label("compact");
        pool.enqueue([raised = alarm_raised.get_future()] { raised.wait(); });
    }
    for (int i = 0; i < 3; ++i) {
        const threadpool::Label label("reply");
        pool.enqueue([] {});
    }

    threadpool::Timers timers;
    timers.every(watchdog, 50ms, [&] {
        const auto is_stalled = [](const auto& task) { return task.running_for > 100ms; };
        const auto tasks = inspector.tasks();
        if (std::none_of(tasks.begin(), tasks.end(), is_stalled)) return;
        std::fputs(inspector.report().c_str(), stdout);
        watchdog.finish();
        alarm_raised.set_value();
    });
    pool.wait();
    watchdog.join();
}
