// Recursion that would deadlock on futures: every level waits, and there is one worker.
#include "threadpool/task_group.hh"

#include <cstdio>

static long fibonacci(ThreadPool<>& pool, int n) {
    if (n < 2) return n;
    long first = 0;
    threadpool::TaskGroup group(pool);
    group.run([&] { first = fibonacci(pool, n - 1); });
    const long second = fibonacci(pool, n - 2);
    group.wait();
    return first + second;
}

int main() {
    ThreadPool<> pool("F{}", 1);
    std::printf("fibonacci(20) = %ld\n", fibonacci(pool, 20));
}
