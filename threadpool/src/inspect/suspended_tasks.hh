#pragma once

#include <memory>
#include <vector>

#include "../../detail/async/future_state.hh"
#include "../../detail/intrusive_list.hh"
#include "../os/os.hh"
#include "../sched/watch_point.hh"
#include "../sync/per_cpu.hh"
#include "origin.hh"
#include "task_event.hh"

namespace threadpool::detail {

// A pool's watched coroutines that are at a co_await. One may stay for hours, so each has its own
// allocation, and keeps no chunk of records.
class SuspendedTasks {
public:
    struct Details {
        Submission submission;  // It is that of the task which suspended.
        Clock::time_point since;
        std::shared_ptr<const LabelText> label;
        std::shared_ptr<const Ancestry> ancestry;
    };

    struct Found : Details {
        StatePointer<FutureState> state;
    };

    // `state` is the coroutine's own, and outlasts the result. Throws std::bad_alloc.
    std::unique_ptr<Suspension> add(Details details, FutureState& state) {
        return std::make_unique<Entry>(rows_.local(), std::move(details), state);
    }

    // Those of `oldest` or a later generation.
    std::vector<Found> read(Generation oldest) {
        std::vector<Found> found;
        for (Row& row : rows_) {
            const Lock lock(row.mutex);
            for (const Entry* entry = row.entries.oldest(); entry; entry = entry->newer) {
                if (entry->details.submission.generation < oldest) continue;
                found.emplace_back(Found{entry->details, nullptr}).state.reset(&entry->state);
                entry->state.retain();
            }
        }
        return found;
    }

private:
    struct Entry;

    struct Row {
        Mutex mutex;
        IntrusiveList<Entry> entries THREADPOOL_GUARDED_BY(mutex);
    };

    struct Entry final : Suspension, ListLinks<Entry> {
        Entry(Row& own, Details given, FutureState& result) noexcept
            : row(own), details(std::move(given)), state(result) {
            const Lock lock(row.mutex);
            row.entries.push(*this);
        }
        Entry(const Entry&) = delete;
        Entry& operator=(const Entry&) = delete;
        ~Entry() override {
            if (process.is_forked_child()) return;
            const Lock lock(row.mutex);
            row.entries.remove(*this);
        }

        Row& row;
        const Details details;
        FutureState& state;
        const os::ProcessStamp process;
    };

    PerCpu<Row> rows_;
};

}  // namespace threadpool::detail
