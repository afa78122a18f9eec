// Fair shares, and goodput under overload.
#pragma once

#include <cmath>
#include <memory>
#include <random>

#include "../workloads.hh"
#include "threadpool/limit.hh"
#include "threadpool/parallel.hh"
#include "threadpool/task.hh"
#include "threadpool/task_group.hh"
#include "threadpool/workload.hh"

namespace bench {

inline void spin(std::chrono::nanoseconds time) {
    for (const Clock::time_point end = Clock::now() + time; Clock::now() < end;) {
    }
}

enum class Tenancy : std::uint8_t { flat, nested, loops, groups, coroutines, reweighted };

// It always has work, and times that by its own clock.
struct Tenant {
    void compute() {
        if (is_over) return;
        const Clock::time_point start = Clock::now();
        spin(length);
        if (is_counting) used += (Clock::now() - start).count();
    }

    threadpool::Task<> keep_hopping() {
        for (; !is_over; compute()) co_await threadpool::schedule(workload);
    }

    void keep_busy(Tenancy how) {
        if (how == Tenancy::coroutines) return void(spawn(workload, keep_hopping()));
        workload.enqueue([this, how] {
            if (how == Tenancy::loops) {
                threadpool::parallel_for(workload, 0, 4, [this](int /*index*/) { compute(); });
            } else if (how == Tenancy::groups) {
                threadpool::TaskGroup group(workload);
                for (int i = 0; i < 4; ++i) group.run([this] { compute(); });
                group.wait();
            } else {
                compute();
            }
            if (!is_over) keep_busy(how);
        });
    }

    threadpool::Workload workload;
    std::chrono::nanoseconds length;
    double due;
    std::atomic<std::int64_t> used{0};
    static inline std::atomic<bool> is_counting{false};
    static inline std::atomic<bool> is_over{false};
};

// How far the worst of three tenants is from its due share over two seconds, in points.
template <typename Pool, Tenancy how>
void shares(Pool& pool, Shape shape) {
    using threadpool::Workload;
    const threadpool::Executor& top = pool;
    const threadpool::Executor pair = how == Tenancy::nested ? Workload(top, {6}) : top;
    std::array<Tenant, 3> tenants{{{Workload(top, {15}), 10ms, 100 * 15.0 / 21},
                                   {Workload(pair, {5}), 100us, 100 * 5.0 / 21},
                                   {Workload(pair, {1}), 5ms, 100 * 1.0 / 21}}};
    for (Tenant& tenant : tenants) {
        for (std::size_t i = 0; i < 4 * shape.workers; ++i) tenant.keep_busy(how);
    }
    std::this_thread::sleep_for(100ms);
    if (how == Tenancy::reweighted) {
        tenants[0].workload.set_weight(1);
        tenants[2].workload.set_weight(15);
        std::swap(tenants[0].due, tenants[2].due);
    }
    Tenant::is_counting = true;
    std::this_thread::sleep_for(2s);
    Tenant::is_counting = false;
    Tenant::is_over = true;
    pool.wait();
    double total = 0;
    double worst = 0;
    for (const Tenant& tenant : tenants) total += static_cast<double>(tenant.used);
    for (const Tenant& tenant : tenants) {
        worst =
            std::max(worst, std::abs(100 * static_cast<double>(tenant.used) / total - tenant.due));
    }
    report("cost", worst);
}

// The wait of a quiet tenant's task while another floods the pool, in lengths of the flood's tasks.
template <typename Pool>
void beside_a_flooding_tenant(Pool& pool, Shape /*shape*/) {
    constexpr std::chrono::milliseconds length{1};
    const threadpool::Workload flood(pool);
    const threadpool::Workload quiet(pool);
    for (int i = 0; i < 1'000'000; ++i) flood.enqueue([length] { spin(length); });
    std::vector<double> waits;
    for (int i = 0; i < 500; ++i) {
        std::this_thread::sleep_for(std::chrono::microseconds(1000 + i * 37 % 1000));
        const auto wait = [since = Clock::now()] { return Nanoseconds(Clock::now() - since); };
        waits.push_back(quiet.async(wait).get() / length);
    }
    require(flood.stats().queued != 0, "the flood ended too early");
    pool.clear();
    report("cost", quantile(waits, 0.5));
    report("p99", quantile(waits, 0.99));
}

// A server whose requests fork into four parts, and clients that give up after 100 ms. Half of the
// requests join their parts in a group, and half in a continuation.
class Service {
public:
    Service(ThreadPool<>& pool, std::chrono::microseconds length, std::chrono::milliseconds target)
        : pool_(pool),
          workload_(pool, {1, SIZE_MAX, 0, target}),
          steps_(150 * static_cast<std::uint64_t>(length.count())),
          batch_(static_cast<std::uint64_t>(40ms / length)) {}

    // Requests a second, when a few at a time are offered and none is late.
    double capacity() {
        const std::uint64_t count = 10 * batch_;
        const auto next = [this] { send(Clock::now()); };
        return 1e9 / nanoseconds_each(count, [&] {
                   for (std::uint64_t sent = 0; sent < count; sent += batch_) {
                       for (std::uint64_t i = 0; i < batch_; ++i) next();
                       pool_.wait();
                   }
               });
    }

    // Requests a second that are answered in time, when they come at random at that rate.
    double goodput(double rate) {
        constexpr std::chrono::duration<double> length = 2s;
        std::minstd_rand random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
        std::exponential_distribution<double> gap(rate);
        const Clock::time_point start = Clock::now();
        in_time_ = 0;
        for (std::chrono::duration<double> at{}; at < length; at += gap(random) * 1s) {
            const auto due = start + std::chrono::duration_cast<Clock::duration>(at);
            if (due > Clock::now())
                std::this_thread::sleep_until(std::max(due, Clock::now() + 200us));
            send(due);
        }
        const auto answered = static_cast<double>(in_time_.load());
        pool_.clear();
        pool_.wait();
        return answered / length.count();
    }

    std::uint64_t shed() const { return workload_.stats().shed; }

private:
    void send(Clock::time_point sent) {
        workload_.enqueue([this, sent, waits = ++sent_ % 2 == 0] {
            const auto part = [this] { work(steps_); };
            const auto reply = [this, sent] { in_time_ += Clock::now() - sent <= 100ms ? 1 : 0; };
            if (waits) {
                threadpool::TaskGroup group(workload_);
                for (int i = 0; i < 4; ++i) group.run(part);
                group.wait();
                return reply();
            }
            std::vector<threadpool::Future<void>> parts(4);
            for (auto& one : parts) one = threadpool::spawn(workload_, part);
            when_all(std::move(parts)).then(workload_, reply);
        });
    }

    ThreadPool<>& pool_;
    const threadpool::Workload workload_;
    const std::uint64_t steps_;
    const std::uint64_t batch_;
    std::uint64_t sent_ = 0;
    std::atomic<std::uint64_t> in_time_{0};
};

// The load is given in place of the producers, as a percentage of capacity. So is the result.
template <typename Pool, int microseconds, int target_milliseconds>
void goodput(Pool& pool, Shape shape) {
    const std::chrono::microseconds length(microseconds);
    const double capacity = Service(pool, length, 0ms).capacity();
    Service service(pool, length, std::chrono::milliseconds(target_milliseconds));
    const double rate = capacity * static_cast<double>(shape.producers) / 100;
    report("cost", 100 * service.goodput(rate) / capacity);
    if (rate < capacity) report("shed", static_cast<double>(service.shed()));
}

// The two take turns, so that both meet the same noise.
template <typename Pool>
void workload_beside_strand(Pool& pool, Shape shape) {
    const threadpool::Executor strand = threadpool::strand(pool);
    const threadpool::Workload workload(pool);
    const auto cost_on = [shape](const threadpool::Executor& where) {
        return throughput(shape, 300'000, [&where](auto) { where.enqueue([] { Tally::add(); }); });
    };
    std::vector<double> costs;
    std::vector<double> ratios;
    for (int turn = 0; turn < 5; ++turn) {
        costs.push_back(cost_on(workload));
        ratios.push_back(costs.back() / cost_on(strand));
    }
    report("cost", quantile(costs, 0.5));
    report("over a strand's", quantile(ratios, 0.5));
}

// Each task outlasts a slice, so a workload is chosen afresh for each. The cost is the time from
// the end of one to the start of the next, on one worker.
template <typename Pool>
void choosing(Pool& pool, Shape /*shape*/) {
    const auto cost_among = [&pool](std::size_t count) {
        std::vector<threadpool::Workload> workloads;
        while (workloads.size() < count) workloads.emplace_back(pool);
        std::vector<double> gaps;
        Clock::time_point last_end;
        pool.pause();
        for (std::size_t i = 0; i < std::max<std::size_t>(4 * count, 10'000); ++i) {
            workloads[i % count].enqueue([&] {
                gaps.push_back(Nanoseconds(Clock::now() - last_end).count());
                spin(60us);
                last_end = Clock::now();
            });
        }
        pool.resume();
        pool.wait();
        const auto middle = gaps.begin() + static_cast<std::ptrdiff_t>(gaps.size() / 4);
        return quantile({middle, middle + (middle - gaps.begin())}, 0.5);
    };
    const double many = cost_among(10'000);
    report("cost", many);
    report("over choosing among 10", many / cost_among(10));
}

template <typename Pool>
Workloads<Pool> tenant_workloads() {
    return {{"shares_flat", shares<Pool, Tenancy::flat>},
            {"shares_nested", shares<Pool, Tenancy::nested>},
            {"shares_loops", shares<Pool, Tenancy::loops>},
            {"shares_groups", shares<Pool, Tenancy::groups>},
            {"shares_coroutines", shares<Pool, Tenancy::coroutines>},
            {"shares_reweighted", shares<Pool, Tenancy::reweighted>},
            {"beside_a_flooding_tenant", beside_a_flooding_tenant<Pool>},
            {"goodput_100", goodput<Pool, 100, 10>},
            {"goodput_5000", goodput<Pool, 5000, 10>},
            {"goodput_5000_unshed", goodput<Pool, 5000, 0>},
            {"workload", workload_beside_strand<Pool>},
            {"choosing", choosing<Pool>}};
}

}  // namespace bench
