// The records of tasks that are queued, running or suspended.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <utility>
#include <vector>

#include "../base/errors.hh"
#include "../base/intrusive_list.hh"
#include "../base/utility.hh"
#include "../future/future_state.hh"
#include "../os/os.hh"
#include "../pool/watch_point.hh"
#include "../queue/erased_task.hh"
#include "../sync/mutex.hh"
#include "../sync/per_cpu.hh"
#include "history.hh"
#include "origin.hh"

namespace threadpool::detail {

// The watched tasks that are queued or running.
//
// A producer writes a record in its CPU's open chunk, under that CPU's lock. A worker changes it
// with plain stores. A chunk is reused once all its tasks have ended and no reader has pinned it.

class Watch;

struct alignas(64) TaskRecord {
    // As of `now`. The stage is beyond `running` if the task has ended.
    TaskEvent read(Clock::time_point now) const noexcept {
        const TaskStage seen = stage.load(std::memory_order_acquire);
        now = std::max(now, header.time);
        if (seen != TaskStage::running) return {header, now, now, 0, seen};
        return {header, started, std::max(now, started), track, seen};
    }

    ErasedTask task;
    const Ancestry* ancestry = nullptr;
    TaskHeader header{};
    Clock::time_point started;  // This and `track` are published by `stage`.
    Track track = 0;
    std::atomic<TaskStage> stage{TaskStage::queued};

    // These are for the thread that has the task.
    TaskStage outcome = TaskStage::discarded;
    bool has_cpu_time = false;
    bool has_manual_clock = false;
};

class LiveTasks {
    struct Row;

public:
    class Chunk : public ListLinks<Chunk> {
    public:
        // Once for each record. After it, the chunk and its Watch may be gone.
        void release() noexcept { release(1); }

        Watch& watch() const noexcept { return *watch_; }

    private:
        friend class LiveTasks;

        static constexpr std::size_t capacity = tuned(32);

        void release(std::size_t count) noexcept {
            if (references_.fetch_sub(count, std::memory_order_acq_rel) == count) retire(*this);
        }

        bool try_pin() noexcept {
            std::size_t seen = references_.load(std::memory_order_relaxed);
            while (seen != 0 && !references_.compare_exchange_weak(seen, seen + 1)) {
            }
            return seen != 0;
        }

        // Under the row's lock.
        Row* row_ = nullptr;
        std::size_t used_ = 0;
        LabelReferences<capacity> labels_;
        std::vector<std::shared_ptr<const Ancestry>> ancestries_;

        // One for each record that has not ended or is not used yet, and one for each reader.
        alignas(false_sharing_range) std::atomic<std::size_t> references_{0};
        alignas(false_sharing_range) std::shared_ptr<Watch> watch_;
        std::array<TaskRecord, capacity> records_;
    };

    struct Place {
        Chunk* chunk = nullptr;
        TaskRecord* record = nullptr;
    };

    // It gives the submission its id and generation. No place if it is closed, or out of memory.
    template <typename ShareWatch>
    Place add(const TaskHeader& header, const std::shared_ptr<const Ancestry>& ancestry,
              const ErasedTask& task, ShareWatch share_watch) noexcept {
        THREADPOOL_DETAIL_TRY {
            Row& row = rows_.local();
            const Lock lock(row.mutex);
            if (row.generation == closed) return {};
            if (!row.open) open_chunk(row, share_watch());
            Chunk& chunk = *row.open;
            if (ancestry) chunk.ancestries_.push_back(ancestry);
            chunk.labels_.keep(header.label);
            TaskRecord& record = chunk.records_[chunk.used_++];
            if (chunk.used_ == Chunk::capacity) row.open = nullptr;
            record.task = task;
            record.ancestry = ancestry.get();
            record.header = header;
            record.header.id = next_id(row);
            record.header.generation = row.generation;
            record.outcome = TaskStage::discarded;
            record.stage.store(TaskStage::queued, std::memory_order_relaxed);
            return {&chunk, &record};
        }
        THREADPOOL_DETAIL_CATCH(const std::bad_alloc&) {
            return {};
        }
    }

    static constexpr Generation closed = 0;

    // Open chunks keep the Watch alive, so it must be closed in the end.
    void set_generation(Generation generation) noexcept {
        for (Row& row : rows_) {
            Chunk* open = nullptr;
            {
                const Lock lock(row.mutex);
                row.generation = generation;
                open = std::exchange(row.open, nullptr);
                if (generation == closed) row.spares.clear();
            }
            if (open) open->release(Chunk::capacity - open->used_);
        }
    }

    // Calls `visit(event, record)` under no lock, for each task of `oldest` or a later generation.
    template <typename Visit>
    void for_each(Generation oldest, Clock::time_point now, Visit visit) {
        std::vector<std::pair<Chunk*, std::size_t>> pinned;
        const ScopeExit unpin([&pinned] {
            for (const auto& pin : pinned) pin.first->release();
        });
        for (Row& row : rows_) {
            const Lock lock(row.mutex);
            pinned.reserve(pinned.size() + row.chunks.size());
            for (Chunk* chunk = row.chunks.oldest(); chunk; chunk = chunk->newer) {
                if (chunk->try_pin()) pinned.emplace_back(chunk, chunk->used_);
            }
        }
        for (const auto& [chunk, used] : pinned) {
            for (std::size_t i = 0; i < used; ++i) {
                const TaskEvent event = chunk->records_[i].read(now);
                if (event.stage > TaskStage::running || event.header.generation < oldest) continue;
                visit(event, chunk->records_[i]);
            }
        }
    }

private:
    static constexpr std::size_t most_spares = 8;

    struct Row {
        Row() { spares.reserve(most_spares); }

        Mutex mutex;
        Chunk* open THREADPOOL_GUARDED_BY(mutex) = nullptr;
        std::uint64_t last_id THREADPOOL_GUARDED_BY(mutex) = 0;
        Generation generation THREADPOOL_GUARDED_BY(mutex) = closed;
        IntrusiveList<Chunk> chunks THREADPOOL_GUARDED_BY(mutex);
        std::vector<std::unique_ptr<Chunk>> spares THREADPOOL_GUARDED_BY(mutex);
    };

    // Rows take ids from the process a thousand at a time.
    static std::uint64_t next_id(Row& row) noexcept THREADPOOL_REQUIRES(row.mutex) {
        constexpr std::uint64_t batch = 1000;
        static std::atomic<std::uint64_t> taken{0};
        if (row.last_id % batch == 0)
            row.last_id = taken.fetch_add(batch, std::memory_order_relaxed);
        return ++row.last_id;
    }

    static void open_chunk(Row& row, std::shared_ptr<Watch> watch) THREADPOOL_REQUIRES(row.mutex) {
        if (row.spares.empty()) row.spares.push_back(std::make_unique<Chunk>());
        Chunk& chunk = *row.spares.back().release();
        row.spares.pop_back();
        chunk.row_ = &row;
        chunk.used_ = 0;
        chunk.watch_ = std::move(watch);
        chunk.references_.store(Chunk::capacity, std::memory_order_relaxed);
        row.chunks.push(chunk);
        row.open = &chunk;
    }

    static void retire(Chunk& chunk) noexcept {
        const std::shared_ptr<Watch> owner_of_row = std::move(chunk.watch_);
        std::unique_ptr<Chunk> unless_spare(&chunk);
        chunk.labels_.clear();
        chunk.ancestries_.clear();
        Row& row = *chunk.row_;
        const Lock lock(row.mutex);
        row.chunks.remove(chunk);
        if (row.generation != closed && row.spares.size() < most_spares) {
            row.spares.push_back(std::move(unless_spare));
        }
    }

    PerCpu<Row> rows_;
};

// A pool's watched coroutines that are at a co_await. One may stay for hours, so each has its own
// allocation, and keeps no chunk of records.
class SuspendedTasks {
public:
    struct Details {
        TaskHeader header;  // It is that of the task which suspended.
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
                if (entry->details.header.generation < oldest) continue;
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
