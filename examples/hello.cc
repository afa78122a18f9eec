#include <cstdio>

#include "threadpool.hh"

int main() {
    ThreadPool<> pool("W{:02}", threadpool::Options{4});
    pool.enqueue([] { std::printf("hello from %s\n", get_thread_name().c_str()); });
    pool.enqueue(threadpool::Priority{-1}, [] { std::puts("ahead of all that is still queued"); });
    auto answer = pool.async([](int a, int b) { return a * b; }, 6, 7);
    std::printf("%d\n", answer.get());
    pool.end();  // Runs what is queued; finish() would drop it.
    return pool.join() ? 0 : 1;
}
