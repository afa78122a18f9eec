// A user's program. It prints its worker's name, in full and as the system has it.
#include <cstdio>

#include "threadpool.hh"

static_assert(THREADPOOL_VERSION >= 10100);

int main() {
    ThreadPool<> pool("CH{:02}", 1);
    pool.enqueue([] { throw 1; });
    pool.enqueue([] {
        std::array<char, 16> name{};
        pthread_getname_np(pthread_self(), name.data(), name.size());
        std::printf("%s %s\n", get_thread_name().c_str(), name.data());
    });
    pool.end();
    return pool.join(10s) ? 0 : 1;
}
