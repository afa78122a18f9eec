// A coroutine moves onto a worker and awaits a future. It is told when the pool will not have it.
#include "threadpool/coroutine.hh"

#include <cstdio>

static int seven() {
    return 7;
}

static threadpool::Future<int> answer(ThreadPool<>& pool) {
    co_await threadpool::schedule(pool);
    std::printf("resumed on %s\n", get_thread_name().c_str());
    co_return 6 * co_await threadpool::spawn(pool, seven);
}

int main() {
    ThreadPool<> pool("C{}", 1);
    std::printf("%d\n", answer(pool).get());
    pool.finish();
    try {
        answer(pool).get();
    } catch (const std::runtime_error& error) {
        std::puts(error.what());
    }
}
