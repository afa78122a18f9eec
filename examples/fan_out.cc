// Asks four shards at once. Each request is retried with back-off, and the whole has a timeout that
// cancels whatever is left of it. No worker waits meanwhile.
#include <cstdio>
#include <numeric>
#include <string>

#include "threadpool/timers.hh"

namespace {

using threadpool::Executor;
using threadpool::Future;

// It is cheap to copy, so each step has its own.
struct Client {
    Executor where;
    threadpool::Timers* timers;
};

// In place of a network call. Shard n fails its first n attempts.
Future<int> request(const Client& client, int shard, int attempt) {
    return client.timers->sleep(client.where, 1ms).then(client.where, [shard, attempt] {
        if (attempt < shard)
            throw std::runtime_error("shard " + std::to_string(shard) + " is busy");
        return 100 + shard;
    });
}

// A cancel skips `retry`, as it does every step that has not started.
Future<int> with_retries(const Client& client, int shard, int attempt = 0) {
    constexpr int most_attempts = 5;
    const auto retry = [=](const std::exception_ptr& error) {
        if (attempt + 1 == most_attempts) std::rethrow_exception(error);
        return client.timers->sleep(client.where, 50ms * (1 << attempt)).then(client.where, [=] {
            return with_retries(client, shard, attempt + 1);
        });
    };
    return request(client, shard, attempt).recover(client.where, retry);
}

Future<int> count_rows(const Client& client) {
    std::vector<Future<int>> replies(4);
    int shard = 0;
    for (Future<int>& reply : replies) reply = with_retries(client, shard++);
    return when_all(std::move(replies)).then(client.where, [](const std::vector<int>& counts) {
        return std::accumulate(counts.begin(), counts.end(), 0);
    });
}

}  // namespace

int main() {
    threadpool::Timers timers;  // The pool's tasks use it, so it is destroyed after the pool.
    ThreadPool<> pool("client{}", 2);
    try {
        timers.timeout(count_rows({pool, &timers}), 5ms).get();
    } catch (const threadpool::TimedOut& error) {
        std::printf("within 5 ms: %s\n", error.what());
    }

    // This request keeps the pool alive, so the shutdown lets it finish.
    Future<int> rows = timers.timeout(count_rows({threadpool::keep_alive(pool), &timers}), 1min);
    const std::size_t lost = pool.shutdown(1min);
    std::printf("within a minute: %d rows, and %zu tasks lost\n", rows.get(), lost);
}
