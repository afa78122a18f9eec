// Asks four shards at once. Each request is retried with back-off, and the whole has a deadline. No
// worker waits meanwhile.
#include <cstdio>
#include <string>

#include "threadpool/timers.hh"

namespace {

using threadpool::Future;

struct Client {
    ThreadPool<> pool{"client{}", 2};
    threadpool::Timers timers;
};

// In place of a network call. Shard n fails its first n attempts.
Future<int> request(Client& client, int shard, int attempt) {
    return client.timers.sleep(client.pool, 1ms).then(client.pool, [shard, attempt] {
        if (attempt < shard)
            throw std::runtime_error("shard " + std::to_string(shard) + " is busy");
        return 100 + shard;
    });
}

Future<int> with_retries(Client& client, int shard, int attempt = 0) {
    constexpr int most_attempts = 5;
    const auto retry = [&client, shard, attempt](const std::exception_ptr& error) {
        if (attempt + 1 == most_attempts) std::rethrow_exception(error);
        return client.timers.sleep(client.pool, 10ms * (1 << attempt))
            .then(client.pool, [=, &client] { return with_retries(client, shard, attempt + 1); });
    };
    return request(client, shard, attempt).recover(client.pool, retry);
}

Future<int> count_rows(Client& client) {
    std::vector<Future<int>> replies(4);
    int shard = 0;
    for (Future<int>& reply : replies) reply = with_retries(client, shard++);
    return when_all(std::move(replies)).then(client.pool, [](const std::vector<int>& counts) {
        int total = 0;
        for (const int count : counts) total += count;
        return total;
    });
}

Future<int> within(Client& client, std::chrono::milliseconds time, Future<int> answer) {
    std::vector<Future<int>> race;
    race.push_back(std::move(answer));
    race.push_back(client.timers.sleep(client.pool, time).then(client.pool, []() -> int {
        throw std::runtime_error("timed out");
    }));
    return when_any(std::move(race)).then(client.pool, [](auto first) { return first.value; });
}

}  // namespace

int main() {
    Client client;
    for (const std::chrono::milliseconds time : {5ms, 60'000ms}) {
        std::printf("within %d ms: ", static_cast<int>(time.count()));
        try {
            std::printf("%d rows\n", within(client, time, count_rows(client)).get());
        } catch (const std::runtime_error& error) {
            std::puts(error.what());
        }
    }
    client.pool.shutdown(1s);  // Its tasks use the timers.
}
