// A server with tenants: one budget of threads, a limit for each tenant, a strand for each
// connection and a pool for each query. One tenant floods it, and the others hardly notice.
//
//     job_server [--prometheus]
#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <list>
#include <string_view>

#include "threadpool.hh"
#include "threadpool/limit.hh"
#include "threadpool/prometheus.hh"
#include "threadpool/shared_threads.hh"

namespace {

using Clock = std::chrono::steady_clock;
using Milliseconds = std::chrono::duration<double, std::milli>;

constexpr std::size_t budget = 8;
constexpr std::size_t queries_at_once = 2;  // For each tenant.
constexpr int queries_per_connection = 10;
constexpr int shards = 4;

// Only its strand's tasks touch it, so it needs no lock.
struct Connection {
    threadpool::Executor strand;
    std::vector<int> answers{};
    Milliseconds slowest{};
};

struct Tenant {
    Tenant(const char* tenant_name, std::size_t connection_count, ThreadPool<>& front)
        : name(tenant_name), connections(connection_count) {
        const threadpool::Executor share = threadpool::limit(front, queries_at_once);
        for (Connection& connection : connections) connection.strand = threadpool::strand(share);
    }

    const char* name;
    threadpool::Counters counters;  // Of all its queries' pools.
    std::vector<Connection> connections;
};

// While it waits for its pool, the calling thread does not count against the budget.
int run_query(threadpool::SharedThreads& threads, Tenant& tenant, int query) {
    threadpool::Options options;
    options.max_threads = shards;
    options.threads_from = &threads;
    options.parent = &tenant.counters;
    std::atomic<int> rows{0};
    ThreadPool<> pool("query{}", options);
    for (int shard = 0; shard < shards; ++shard) {
        pool.enqueue([&rows, query] {
            std::this_thread::sleep_for(200us);  // In place of a scan.
            rows += query;
        });
    }
    pool.wait();
    return rows;
}

void send_queries(threadpool::SharedThreads& threads, Tenant& tenant, Connection& connection) {
    for (int query = 0; query < queries_per_connection; ++query) {
        connection.strand.enqueue([&, query, sent = Clock::now()] {
            connection.answers.push_back(run_query(threads, tenant, query));
            connection.slowest = Clock::now() - sent;
        });
    }
}

void print(const Tenant& tenant) {
    std::size_t in_order = 0;
    Milliseconds slowest{};
    for (const Connection& connection : tenant.connections) {
        const std::vector<int>& answers = connection.answers;
        if (std::is_sorted(answers.begin(), answers.end())) in_order += answers.size();
        slowest = std::max(slowest, connection.slowest);
    }
    std::printf("%-7s %11zu %16zu %5" PRIu64 " %10.1f\n", tenant.name, tenant.connections.size(),
                in_order, tenant.counters.stats().completed, slowest.count());
}

}  // namespace

int main(int argc, char** argv) {
    const bool prometheus = argc == 2 && std::string_view(argv[1]) == "--prometheus";
    if (argc > 1 && !prometheus) {
        std::fputs("usage: job_server [--prometheus]\n", stderr);
        return 2;
    }

    threadpool::SharedThreads threads(budget);
    threadpool::Options options;
    options.max_threads = budget;
    options.threads_from = &threads;
    ThreadPool<> front("front{}", options);

    std::list<Tenant> tenants;
    tenants.emplace_back("flood", 100, front);
    tenants.emplace_back("shop", 2, front);
    tenants.emplace_back("blog", 1, front);
    for (Tenant& tenant : tenants) {
        for (Connection& connection : tenant.connections) send_queries(threads, tenant, connection);
    }
    front.shutdown(1min);

    if (prometheus) {
        const std::string text = threadpool::prometheus_text(
            {{"front", front.stats()}, {"shared_threads", threads.stats()}});
        std::fputs(text.c_str(), stdout);
        return 0;
    }
    std::puts("tenant  connections answers_in_order scans slowest_ms");
    for (const Tenant& tenant : tenants) print(tenant);
    std::printf("%" PRIu64 " pools borrowed a thread %" PRIu64 " times; %" PRIu64 " were made.\n",
                front.stats().completed + 1, threads.stats().completed,
                threads.stats().threads_started);
}
