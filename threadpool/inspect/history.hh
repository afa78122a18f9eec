// What an inspector keeps of tasks that have ended.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <new>
#include <string>
#include <string_view>
#include <vector>

#include "../base/errors.hh"
#include "../base/intrusive_list.hh"
#include "../sync/primitives.hh"
#include "../task_info.hh"
#include "inspector_handle.hh"
#include "origin.hh"

namespace threadpool::detail {

// Counts a pool's inspectors as they come. Each sees the tasks of its own generation, and of later
// ones.
using Generation = std::uint32_t;

// What is known of a task from its submission on.
struct TaskHeader {
    std::uint64_t id;
    std::uint64_t parent;
    const LabelText* label;
    std::int64_t priority;
    Clock::time_point time;
    Track track;
    Generation generation;
};

// A task as it has ended, or as it is now. One that has not started has `started == ended`.
struct TaskEvent {
    TaskHeader header;
    Clock::time_point started;
    Clock::time_point ended;
    Track track;
    TaskStage stage;

    // These are for a task that has run. They are as LabelStats has them.
    bool has_cpu_time = false;
    std::chrono::nanoseconds run_time{};
    std::chrono::nanoseconds cpu_time{};
};

// Tasks that ended on one CPU, one after another.
struct EventBatch {
    static constexpr std::size_t capacity = tuned(64);

    std::vector<TaskEvent> events;
    std::vector<std::shared_ptr<const LabelText>> labels;
};

// What one inspector keeps of the tasks that have ended. Its Watch's lock guards it.
class History : public ListLinks<History> {
public:
    using ByLabel = std::map<std::string, LabelStats, std::less<>>;
    using Batches = std::deque<std::shared_ptr<const EventBatch>>;

    History(bool wants_stacks, std::size_t most_events, bool wants_cpu_time)
        : stacks(wants_stacks), cpu_time(wants_cpu_time), timeline_events(most_events) {}

    void count(const TaskEvent* events, std::size_t size) noexcept {
        const LabelText* label = nullptr;
        LabelStats* stats = nullptr;
        for (const TaskEvent* event = events; event != events + size; ++event) {
            if (event->header.generation < generation) continue;
            if (!stats || label != event->header.label) {
                label = event->header.label;
                stats = &stats_of(LabelText::name_of(label));
            }
            add(*stats, *event);
        }
    }

    // A later batch can hold earlier events, but only one batch from each CPU can. So with that
    // many to spare, the last `timeline_events` are all here.
    void keep(const std::shared_ptr<const EventBatch>& batch) noexcept {
        THREADPOOL_DETAIL_TRY {
            if (timeline_events == 0) return;
            batches_.push_back(batch);
            events_ += batch->events.size();
            const std::size_t spare = (cpu_count() + 1) * EventBatch::capacity;
            while (events_ > spare && events_ - spare > timeline_events) {
                events_ -= batches_.front()->events.size();
                batches_.pop_front();
            }
        }
        THREADPOOL_DETAIL_CATCH(const std::bad_alloc&) {
            // The timeline has a gap.
        }
    }

    std::map<std::string, LabelStats> by_label() const {
        std::map<std::string, LabelStats> all(by_label_.begin(), by_label_.end());
        if (other_.completed + other_.discarded != 0) all[std::string(other_name)] = other_;
        return all;
    }

    const Batches& batches() const noexcept { return batches_; }

    const bool stacks;
    const bool cpu_time;
    const std::size_t timeline_events;
    Generation generation = 0;  // Set once, when it is attached.

private:
    static constexpr std::size_t most_labels = 1000;
    static constexpr std::string_view other_name = "(other)";

    LabelStats& stats_of(std::string_view name) noexcept {
        THREADPOOL_DETAIL_TRY {
            if (const auto found = by_label_.find(name); found != by_label_.end())
                return found->second;
            if (by_label_.size() >= most_labels || name == other_name) return other_;
            return by_label_[std::string(name)];
        }
        THREADPOOL_DETAIL_CATCH(const std::bad_alloc&) {
            return other_;
        }
    }

    static void add(Histogram& histogram, std::chrono::nanoseconds time) noexcept {
        ++histogram.buckets[Histogram::bucket_of(time)];
        histogram.sum += std::chrono::duration<double>(static_cast<double>(time.count()) * 1e-9);
    }

    void add(LabelStats& stats, const TaskEvent& event) const noexcept {
        if (event.stage == TaskStage::discarded) {
            ++stats.discarded;
            return;
        }
        ++stats.completed;
        if (event.stage == TaskStage::failed) ++stats.failed;
        add(stats.queue_wait, event.started - event.header.time);
        add(stats.run_time, event.run_time);
        if (cpu_time && event.has_cpu_time) add(stats.cpu_time, event.cpu_time);
    }

    ByLabel by_label_;
    LabelStats other_;
    Batches batches_;
    std::size_t events_ = 0;
};

}  // namespace threadpool::detail
