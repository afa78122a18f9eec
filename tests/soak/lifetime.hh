// One pool, from construction to destruction, under a seeded mix of every call from several
// threads.
#pragma once

#include <algorithm>
#include <cstdint>
#include <sstream>

#ifdef SOAK_ASIO
#include <asio/post.hpp>
#endif

#include "hop.hh"
#include "loops.hh"
#include "threadpool.hh"
#include "threadpool/asio.hh"
#include "threadpool/inspector.hh"
#include "threadpool/limit.hh"
#include "threadpool/prometheus.hh"
#include "threadpool/shared_threads.hh"
#include "threadpool/task_group.hh"
#include "threadpool/timers.hh"

namespace soak {

class Lifetime {
public:
    // Offers about `tasks` tasks, unless the pool is stopped early, or is slow and its time is up.
    Lifetime(std::uint64_t seed, std::size_t tasks) : random_(seed), fates_(tasks) {}

    // Returns the pool's final counters.
    threadpool::Stats run() {
        threadpool::Options options{1 + random_.below(6)};
        options.max_free_threads = random_.below(4);
        options.idle_timeout = std::chrono::milliseconds(random_.below(2));
        options.max_queued = random_.one_in(2) ? 0 : most_queued;
        if (random_.one_in(2)) options.waiting = threadpool::Waiting::sleep;
        if (random_.one_in(8)) options.ageing = 100us;
        if (random_.one_in(8)) options.stack_size = std::size_t{1} << 20U;
        options.block_signals = random_.one_in(8);
        options.parent = &total_;
        options.on_worker_start = [this](std::size_t /*index*/) { ++in_hooks_; };
        options.on_worker_stop = [this](std::size_t /*index*/) { --in_hooks_; };
        if (random_.one_in(3)) {
            options.stack_size = 0;
            options.threads_from = &shared_.emplace(1 + random_.below(4), random_.below(4));
            neighbour_.emplace("next{}", options);
        } else {
            options.min_threads = random_.below(2);
        }
        const bool is_fixed = !shared_ && random_.one_in(2);
        if (is_fixed) {
            pool_.emplace("soak{}", options.max_threads);
        } else {
            pool_.emplace("soak{}", options);
        }
        uses_limits_ = random_.one_in(2);
        uses_groups_ = random_.one_in(2);
        uses_loops_ = random_.one_in(4);
        uses_futures_ = random_.one_in(4);
        if (uses_futures_) timers_.emplace();
        if (random_.one_in(4)) inspector_.emplace(*pool_);
        limits_ = {pool_->executor(), pool_->executor(), pool_->executor()};
        if (uses_limits_) {
            limits_[1] = threadpool::limit(*pool_, 2);
            limits_[2] = threadpool::strand(limits_[random_.below(2)]);
        }
        bounded_ = pool_->max_queued() != 0;
        own_tasks_submit_ = random_.one_in(2);
        stop_at_ = random_.one_in(4) ? random_.below(fates_.size()) : SIZE_MAX;

        std::vector<std::thread> clients(1 + random_.below(4));
        for (auto& client : clients) {
            client = std::thread(&Lifetime::act, this, Random(random_.below(UINT64_MAX)));
        }
        for (auto& client : clients) client.join();
        timers_.reset();
        stop(random_);
        require(pool_->join(std::chrono::milliseconds::max()), "join succeeds");
        threadpool::Stats stats = pool_->stats();
        check(stats);
        if (neighbour_) {
            require(neighbour_->shutdown(std::chrono::hours::max()) == 0, "the neighbour drains");
            stats += neighbour_->stats();
        }
        require(in_hooks_ == 0, "each worker that started has stopped");
        require(is_fixed || total_.stats().completed == stats.completed, "a parent has the total");
        return stats;
    }

private:
    static constexpr std::chrono::milliseconds longest{30};
    static constexpr std::size_t most_queued = 64;
    static constexpr std::size_t largest_batch = 8;

    struct Fate {
        std::atomic<std::uint8_t> runs{0};
        std::atomic<std::uint8_t> destructions{0};
        bool offered = false;
        bool accepted = false;
        bool indirect = false;  // By a way that does not say if it is accepted.
        bool throws = false;
    };

    struct CountDestruction {
        void operator()(Fate* fate) const { ++fate->destructions; }
    };

    struct Task {
        void operator()() const {
            ++fate->runs;
            if (fate->throws) throw 0;
            std::optional<threadpool::Blocking> blocking;
            if (parent_of) blocking.emplace();
            if (parent_of)
                parent_of->submit_one(nullptr, [&](Task child) {
                    return parent_of->pool_->enqueue(std::move(child));
                });
        }

        std::unique_ptr<Fate, CountDestruction> fate;
        Lifetime* parent_of;
    };

    // Null once every fate is taken.
    Fate* take_fates(std::size_t count) {
        const std::size_t first = next_fate_.fetch_add(count);
        if (first + count > fates_.size()) return nullptr;
        for (std::size_t i = 0; i < count; ++i) fates_[first + i].offered = true;
        return &fates_[first];
    }

    template <typename Submit>
    void submit_one(Lifetime* parent_of, Submit submit) {
        if (Fate* fate = take_fates(1)) fate->accepted = submit(Task{{fate, {}}, parent_of});
    }

    // Submits the task that some client put in the public queue.
    void relay(bool throws) {
        Fate* const own = take_fates(1);
        if (!own) return;
        own->throws = throws;
        require(relayed_.enqueue(Task{{own, {}}, nullptr}), "a queue takes an item");
        Task task{};
        relayed_.wait_dequeue(task);
        Fate& fate = *task.fate;
        fate.accepted = pool_->enqueue(std::move(task));
    }

    void submit_batch(threadpool::Priority priority, std::size_t count) {
        Fate* const first = take_fates(count);
        if (!first) return;
        std::array<Task, largest_batch> tasks{};
        for (std::size_t i = 0; i < count; ++i) tasks[i].fate.reset(first + i);
        const bool accepted = pool_->enqueue_bulk(priority, tasks.begin(), count);
        for (std::size_t i = 0; i < count; ++i) first[i].accepted = accepted;
    }

    // Counts the overlaps of what the strand runs.
    template <typename Function>
    auto guarded(std::size_t limit, Function function) {
        return [this, is_serial = uses_limits_ && limit == 2, function = std::move(function)] {
            if (is_serial && in_strand_.exchange(true)) overlapped_ = true;
            function();
            if (is_serial) in_strand_ = false;
        };
    }

    // A group, inside another if `depth` allows, that is waited for, stopped or abandoned.
    void fork(Random& random, int depth) {
        const std::size_t limit = depth == 0 ? random.below(limits_.size()) : 0;
        const threadpool::StopSource stop;
        threadpool::TaskGroup group(limits_[limit], stop.token());
        for (std::size_t left = 1 + random.below(largest_batch); left != 0; --left) {
            Fate* const fate = take_fates(1);
            if (!fate) break;
            fate->indirect = true;
            Task task{{fate, {}}, nullptr};
            if (depth == 0 || !random.one_in(4)) {
                group.run(guarded(limit, std::move(task)));
                continue;
            }
            group.run([this, task = std::move(task), seed = random.below(UINT64_MAX), depth] {
                Random inner(seed);
                task();
                fork(inner, depth - 1);
            });
        }
        if (random.one_in(8)) stop.request_stop();
        try {
            if (!random.one_in(8)) group.wait();
        } catch (const std::runtime_error&) {
            // The pool was cleared or stopped.
        }
    }

    void loop(Random& random) try {
        run_loops(random, limits_[random.below(limits_.size())]);
    } catch (const std::runtime_error&) {
        require(uses_limits_, "a loop is refused only by a limit");
    }

    // A task that a coroutine, Asio, a future or a timer submits. Some are waited for, and some
    // cancelled.
    void defer(Random& random) {
        Fate* const fate = take_fates(1);
        if (!fate) return;
        fate->indirect = true;
        const std::size_t limit = random.below(limits_.size());
        const threadpool::Executor& where = limits_[limit];
        auto task = guarded(limit, Task{{fate, {}}, nullptr});
        if (random.one_in(4)) {
            const auto copyable = std::make_shared<decltype(task)>(std::move(task));
            return void(hop(*pool_, where, [copyable] { (*copyable)(); }));
        }
#ifdef SOAK_ASIO
        if (random.one_in(4)) return asio::post(threadpool::AsioExecutor(where), std::move(task));
#endif
        const std::chrono::microseconds delay(random.below(200));
        if (random.one_in(2)) {
            const threadpool::Timer timer =
                random.one_in(4) ? timers_->every(where, 50us, [] {}) : threadpool::Timer();
            const threadpool::Timer once = timers_->after(where, delay, std::move(task));
            if (random.one_in(2) && once.cancel())
                require(fate->runs == 0, "a cancel prevents the run");
            timer.cancel();
            return;
        }
        std::vector<threadpool::Future<void>> sources;
        sources.push_back(threadpool::spawn(*pool_, [] {}));
        sources.push_back(timers_->sleep(*pool_, delay));
        auto all = random.one_in(2)
                       ? when_all(std::move(sources))
                       : when_any(std::move(sources)).then(*pool_, [](auto /*first*/) {});
        auto last = all.then(where, std::move(task));
        if (!random.one_in(8)) return;
        try {
            last.get();
        } catch (const std::exception&) {
            return require(fate->runs == 0, "a future fails only if its task did not run");
        }
        require(fate->runs == 1, "a future is ready only once its task has run");
    }

    void submit(Random& random) {
        std::optional<threadpool::Label> label;
        if (random.one_in(16)) label.emplace(std::to_string(random.below(4)));
        if (uses_futures_ && random.one_in(16)) return defer(random);
        if (uses_groups_ && random.one_in(32))
            return fork(random, static_cast<int>(random.below(3)));
        if (uses_loops_ && random.one_in(64)) return loop(random);
        if (neighbour_ && random.one_in(16)) neighbour_->enqueue([] {});
        if (random.one_in(64)) return relay(random.one_in(16));
        const threadpool::Priority priority{
            random.one_in(8) ? static_cast<std::int64_t>(random.below(5)) - 2 : 0};
        const std::size_t way = random.below(16);
        if (way == 0) return submit_batch(priority, 1 + random.below(largest_batch));
        Lifetime* const parent_of = own_tasks_submit_ && random.one_in(8) ? this : nullptr;
        submit_one(parent_of, [&](Task task) {
            if (way == 1) return pool_->try_enqueue(priority, std::move(task));
            if (way == 2) return pool_->try_enqueue_for(50us, priority, std::move(task));
            if (way >= 12) {
                const std::size_t limit = 1 + way % 2;
                return limits_[limit].enqueue(priority, guarded(limit, std::move(task)));
            }
            if (way != 3) return pool_->enqueue(priority, std::move(task));
            try {
                return pool_->async(priority, std::move(task)).valid();
            } catch (const std::runtime_error&) {
                return false;
            }
        });
    }

    void inspect(Random& random) {
        const threadpool::Inspector passing(*pool_, {random.one_in(8), 16});
        submit(random);
        for (const threadpool::TaskInfo& task : (inspector_ ? *inspector_ : passing).tasks()) {
            require(task.label.size() <= 1 && task.id != 0, "a task's record is whole");
        }
        if (!random.one_in(8)) return;
        std::ostringstream text;
        passing.write_timeline(text);
        passing.write_timeline_svg(text);
        text << passing.report() << threadpool::prometheus_text(passing.by_label());
        require(text.str().find("</svg>") != std::string::npos, "a timeline is written");
    }

    void control(Random& random) {
        switch (random.below(9)) {
            case 0:
                return pool_->set_max_threads(1 + random.below(6));
            case 1:
                return pool_->set_max_free_threads(random.below(4));
            case 2:
                return pool_->set_max_queued(bounded_ ? most_queued >> random.below(3) : 0);
            case 3:
                return pool_->clear();
            case 4:
                return pool_->wait();
            case 5:
                pool_->pause();
                std::this_thread::yield();
                return pool_->resume();
            case 6:
                return shared_ ? shared_->set_max_threads(1 + random.below(4)) : void();
            case 7:
                return inspect(random);
            default:
                // With no other call to wake a worker, a lost wakeup is a stall.
                while (pool_->size() != 0 && !pool_->finished()) std::this_thread::yield();
        }
    }

    void stop(Random& random) {
        if (random.one_in(4)) return void(pool_->shutdown(1ms));
        random.one_in(2) ? pool_->end() : pool_->finish();
    }

    void act(Random random) {
        const auto end = std::chrono::steady_clock::now() + longest;
        while (next_fate_ < fates_.size()) {
            if (random.one_in(64) && std::chrono::steady_clock::now() > end) return;
            if (next_fate_ > stop_at_ && random.one_in(16)) return stop(random);
            random.one_in(200) ? control(random) : submit(random);
            const bool may_overfill =
                own_tasks_submit_ || uses_limits_ || uses_groups_ || uses_loops_ || uses_futures_;
            if (bounded_ && !may_overfill && pool_->size() > most_queued) overfilled_ = true;
        }
    }

    void check(const threadpool::Stats& stats) const {
        std::uint64_t offered = 0;
        std::uint64_t accepted = 0;
        std::uint64_t indirect = 0;
        std::uint64_t runs = 0;
        std::uint64_t thrown = 0;
        for (const Fate& fate : fates_) {
            require(fate.runs <= (fate.accepted || fate.indirect ? 1 : 0),
                    "a task runs once, if accepted");
            require(fate.destructions == (fate.offered ? 1 : 0), "a task is destroyed once");
            offered += fate.offered ? 1 : 0;
            accepted += fate.accepted ? 1 : 0;
            indirect += fate.indirect ? 1 : 0;
            runs += fate.runs;
            thrown += fate.throws && fate.runs != 0 ? 1U : 0U;
        }
        require(stats.failed == thrown, "failed counts the tasks that threw");
        require(!overfilled_, "other threads keep within the bound");
        require(!overlapped_, "a strand runs one task at a time");
        require(stats.submitted == stats.completed + stats.discarded, "the counts balance");
        require(stats.submitted >= accepted && stats.completed >= runs, "no task goes uncounted");
        if (inspector_) check_inspector(stats);
        if (!uses_loops_ && !uses_futures_) {  // Those add tasks of their own.
            require(stats.submitted <= accepted + indirect, "submitted counts the accepted");
            require(stats.completed == runs, "completed counts the runs");
            require(stats.rejected == offered - stats.submitted, "rejected counts the refused");
        }
        require(stats.threads_started == stats.threads_retired, "every worker has left");
    }

    void check_inspector(const threadpool::Stats& stats) const {
        threadpool::Stats seen;
        for (const auto& label : inspector_->by_label()) {
            seen.completed += label.second.completed;
            seen.discarded += label.second.discarded;
        }
        require(seen.completed == stats.completed && seen.discarded == stats.discarded,
                "an inspector counts what the pool does");
        require(inspector_->tasks().empty(), "no record outlives its task");
    }

    Random random_;
    std::vector<Fate> fates_;
    std::atomic<std::size_t> next_fate_{0};
    std::size_t stop_at_ = SIZE_MAX;
    bool bounded_ = false;
    bool own_tasks_submit_ = false;
    std::atomic<bool> overfilled_{false};
    bool uses_limits_ = false;
    bool uses_groups_ = false;
    bool uses_loops_ = false;
    bool uses_futures_ = false;
    std::atomic<bool> in_strand_{false};
    std::atomic<bool> overlapped_{false};
    std::atomic<int> in_hooks_{0};
    BlockingConcurrentQueue<Task> relayed_;
    threadpool::Counters total_;
    std::optional<threadpool::SharedThreads> shared_;
    std::optional<ThreadPool<>> neighbour_;  // It competes for the shared threads.
    std::optional<ThreadPool<>> pool_;
    std::optional<threadpool::Timers> timers_;
    std::optional<threadpool::Inspector> inspector_;
    std::array<threadpool::Executor, 3> limits_;  // The pool, a limit of two, and a strand.
};

}  // namespace soak
