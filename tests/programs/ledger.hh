// What has happened to each task of a running program, and the checks on that. Nothing here
// allocates once the program has started, since memory may run out.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <utility>
#include <vector>

#include "program.hh"
#include "threadpool.hh"

namespace programs {

// Any thread may call it. It ends the process, since that may be unable to go on.
inline void expect(bool condition, const char* claim) {
    if (condition) return;
    std::fprintf(stderr, "It is false that %s.\n", claim);
    std::_Exit(1);
}

struct Record {
    const Call* call = nullptr;  // It is null for an outside thread.

    // A task that is waiting for this one may lend it a permit of its own limit.
    bool may_borrow = false;

    std::size_t position = 0;  // It was the first to start, or the second...
    bool is_on_spare = false;
    std::atomic<int> starts{0};
    std::atomic<bool> has_ended{false};
    std::atomic<bool> is_owed{false};  // It was accepted, and so runs unless something drops it.

    // What has become of its exception.
    std::atomic<bool> is_read{false};
    std::atomic<bool> is_reported{false};
};

class Ledger {
public:
    explicit Ledger(const Program& program) : program_(program), places_(program.places.size()) {
        for (const Task& thread : program.threads) add(thread, nullptr, {});
    }

    Record& operator[](const Task& task) { return records_.at(&task); }

    // A task is *active* from its start to its end, except while it waits.
    void on_start(const Task& task) {
        Record& record = (*this)[task];
        expect(record.starts++ == 0, "a task runs at most once");
        record.position = ++started_;
        record.is_on_spare = threadpool::worker_index().value_or(0) != 0;
        if (!is_in_place(record)) return;
        Counts& own = places_[record.call->place];
        ++places_[program_.pool_of(record.call->place)].ran;
        if (is_limit(record.call->place) && !record.may_borrow) {
            expect(++own.holders <= program_.places[record.call->place].width,
                   "a waiting task keeps its permit from tasks that it is not waiting for");
        }
        activate(task, true);
    }

    void on_end(const Task& task) {
        Record& record = (*this)[task];
        activate(task, false);
        if (is_in_place(record) && is_limit(record.call->place) && !record.may_borrow) {
            --places_[record.call->place].holders;
        }
        record.has_ended = true;
    }

    // The counts are relaxed, so that only the strand itself orders the writes to `unguarded`.
    void activate(const Task& task, bool is_active) {
        const Record& record = (*this)[task];
        if (!is_in_place(record)) return;
        for (std::size_t at = record.call->place; is_limit(at); at = program_.places[at].parent) {
            const std::size_t width = program_.places[at].width;
            if (width == 1) ++places_[at].unguarded;
            const std::size_t before =
                places_[at].active.fetch_add(is_active ? 1 : SIZE_MAX, std::memory_order_relaxed);
            expect(!is_active || before < width,
                   "a limit runs no more tasks at once than it allows");
        }
    }

    std::size_t started() const { return started_; }
    std::size_t ran_on(std::size_t pool) const { return places_[pool].ran; }

    bool all_owed_have_run() const {
        return std::all_of(records_.begin(), records_.end(), [](const auto& entry) {
            return !entry.second.is_owed || entry.second.has_ended;
        });
    }

    // A loop ends at its first exception, as a plain one would, and drops any other. A graph keeps
    // them.
    bool all_errors_are_known() const {
        return std::all_of(records_.begin(), records_.end(), [](const auto& entry) {
            const Record& record = entry.second;
            if (!entry.first->throws || !record.has_ended || !record.call) return true;
            const bool is_loop =
                info(record.call->way).wait == Wait::shares && record.call->way != Way::invoke;
            return is_loop || record.is_read || record.is_reported;
        });
    }

private:
    struct Counts {
        std::atomic<std::size_t> active{0};
        std::atomic<std::size_t> holders{0};
        std::atomic<std::size_t> ran{0};
        int unguarded = 0;
    };

    bool is_limit(std::size_t place) const {
        return program_.places[place].kind == Place::Kind::limit;
    }
    static bool is_in_place(const Record& record) {
        return record.call && record.call->way != Way::own_pool;
    }

    // `waiting` has the places of the tasks that are waiting for this one.
    void add(const Task& task, const Call* call, std::vector<std::size_t> waiting) {
        Record& record = records_[&task];
        record.call = call;
        if (is_in_place(record)) {
            if (info(call->way).wait == Wait::none) waiting.clear();
            record.may_borrow = std::any_of(waiting.begin(), waiting.end(), [&](std::size_t place) {
                return program_.is_within(place, call->place);
            });
            waiting.push_back(call->place);
        }
        for (const Call& next : task.calls) {
            for (const Task& child : next.tasks) add(child, &next, waiting);
        }
    }

    const Program& program_;
    std::map<const Task*, Record> records_;
    std::vector<Counts> places_;
    std::atomic<std::size_t> started_{0};
};

}  // namespace programs
