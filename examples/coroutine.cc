// Coroutines share an account on a strand, with no lock. One is cancelled while it sleeps.
#include <cstdio>

#include "threadpool/limit.hh"
#include "threadpool/task.hh"
#include "threadpool/timers.hh"

namespace {

threadpool::Task<> deposit(threadpool::Timers& timers, std::chrono::milliseconds delay,
                           int& balance) {
    const threadpool::Executor own = co_await threadpool::current_executor();
    co_await timers.sleep(own, delay);
    std::printf("resumed on %s\n", get_thread_name().c_str());
    balance += 21;
}

}  // namespace

int main() {
    threadpool::Timers timers;
    int balance = 0;
    ThreadPool<> pool("C{}", 1);
    const threadpool::Executor account = threadpool::strand(pool);
    spawn(account, deposit(timers, 1ms, balance));
    spawn(account, deposit(timers, 2ms, balance));
    spawn(account, deposit(timers, 1h, balance)).cancel();
    pool.shutdown(1min);  // It waits for the coroutines.
    std::printf("%d\n", balance);
}
