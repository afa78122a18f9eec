// Labels and the Inspector.
//
// Each way into a pool reads one flag (pool/watch_point.hh). If it is set, the task is replaced by
// a wrapper that points to a record, and the scheduler carries that like any other task. watch.hh
// follows those to their end, and history.hh keeps what an inspector has seen.
//
// While there is an inspector, each thread that sleeps in the library is listed, with its reason. A
// report holds that list still, and builds a graph of who waits for whom (wait_map.hh).
//
// The formats are in headers, so that a program that does not use them does not compile them.

#include <algorithm>
#include <array>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "../base/utility.hh"
#include "../limit/limit_source.hh"
#include "../pool/scheduler.hh"
#include "history.hh"
#include "inspector_handle.hh"
#include "wait_map.hh"
#include "watch.hh"

#include "wait_map.ipp"
#include "watch.ipp"

namespace threadpool::detail {

// Makes a Timeline of events, whose labels the caller keeps alive.
class TimelineBuilder {
public:
    // A task may be added twice, first as live and then as ended.
    void add(const TaskEvent& event) { events_.push_back(event); }

    // With the live tasks, and the last `most` that have ended.
    Timeline build(std::size_t most, std::size_t workers) && {
        drop_repeats();
        const Clock::time_point last_missing = keep_last(most);
        Timeline timeline;
        timeline.workers = workers;
        if (events_.empty()) return timeline;

        std::sort(events_.begin(), events_.end(), [](const TaskEvent& one, const TaskEvent& other) {
            return std::tie(one.started, other.ended) < std::tie(other.started, one.ended);
        });
        Clock::time_point zero = Clock::time_point::max();
        for (const TaskEvent& event : events_) zero = std::min(zero, event.header.time);
        timeline.begin = std::max(zero, last_missing) - zero;
        timeline.end = timeline.begin;
        for (const TaskEvent& event : events_) add_to(timeline, event, zero);
        add_queue_depth(timeline);
        return timeline;
    }

private:
    using Time = Timeline::Time;

    void drop_repeats() {
        std::sort(events_.begin(), events_.end(), [](const TaskEvent& one, const TaskEvent& other) {
            return std::tie(one.header.id, other.stage) < std::tie(other.header.id, one.stage);
        });
        const auto is_same = [](const TaskEvent& one, const TaskEvent& other) {
            return one.header.id == other.header.id;
        };
        events_.erase(std::unique(events_.begin(), events_.end(), is_same), events_.end());
    }

    // Returns when the last of the others ended.
    Clock::time_point keep_last(std::size_t most) {
        const auto ended = std::partition(
            events_.begin(), events_.end(),
            [](const TaskEvent& event) { return event.stage <= TaskStage::running; });
        if (static_cast<std::size_t>(events_.end() - ended) <= most)
            return Clock::time_point::min();
        const auto first_dropped = ended + static_cast<std::ptrdiff_t>(most);
        std::nth_element(
            ended, first_dropped, events_.end(),
            [](const TaskEvent& one, const TaskEvent& other) { return one.ended > other.ended; });
        const Clock::time_point last = first_dropped->ended;
        events_.erase(first_dropped, events_.end());
        return last;
    }

    void add_to(Timeline& timeline, const TaskEvent& event, Clock::time_point zero) {
        const TaskHeader& from = event.header;
        timeline.end = std::max<Time>(timeline.end, event.ended - zero);
        changes_.emplace_back(from.time - zero, true);
        if (event.stage != TaskStage::queued) changes_.emplace_back(event.started - zero, false);
        if (event.stage == TaskStage::queued || event.stage == TaskStage::discarded) return;

        const auto [label, is_new] =
            labels_.try_emplace(LabelText::name_of(from.label), labels_.size());
        if (is_new) timeline.labels.emplace_back(label->first);
        if (event.track < first_outside_track) {
            timeline.workers = std::max<std::size_t>(timeline.workers, event.track + 1);
        }
        timeline.slices.push_back({from.id, from.parent, label->second, from.priority,
                                   from.time - zero, event.started - zero, event.ended - zero,
                                   from.track, event.track, event.stage});
    }

    void add_queue_depth(Timeline& timeline) {
        std::sort(changes_.begin(), changes_.end(), [](const Change& one, const Change& other) {
            return std::tie(one.first, other.second) < std::tie(other.first, one.second);
        });
        auto& depths = timeline.queue_depth;
        depths.emplace_back(timeline.begin, 0);
        for (const auto& [time, joins] : changes_) {
            if (time > depths.back().first)
                depths.emplace_back(time, std::size_t{depths.back().second});
            std::size_t& depth = depths.back().second;
            depth = joins ? depth + 1 : depth - 1;
        }
    }

    using Change = std::pair<Time, bool>;  // A task joins the queue, or leaves it.

    std::vector<TaskEvent> events_;
    std::vector<Change> changes_;
    std::map<std::string_view, std::size_t> labels_;
};

}  // namespace threadpool::detail

// Reading what has been watched.
namespace threadpool::detail {
namespace {

TaskInfo info_of(const TaskEvent& event, const Ancestry* ancestry) {
    const TaskHeader& from = event.header;
    TaskInfo info;
    info.id = from.id;
    info.parent = from.parent;
    info.priority = {from.priority};
    info.running = event.stage == TaskStage::running;
    if (info.running && event.track < first_outside_track) info.worker = event.track;
    info.queued_for = event.started - from.time;
    info.running_for = event.ended - event.started;
    if (ancestry) info.submitted_from = ancestry->stacks();
    if (from.label) {
        info.label = from.label->name;
        info.file = from.label->file;
        info.line = from.label->line;
    }
    return info;
}

std::vector<LimitState> limits_of(Scheduler& pool) {
    std::vector<LimitState> limits;
    LimitSource* const source = pool.sources().find_as<LimitSource>();
    if (!source) return limits;
    source->for_each_with_tasks([&limits](Limit& limit) {
        const Limit::Load load = limit.load();
        const std::size_t permits = limit.permits() < INT32_MAX ? limit.permits() : SIZE_MAX;
        if (load.waiting == 0 || (load.running < permits && !limit.is_workload())) return;
        limits.push_back({limit.is_workload() ? limit.account()->weight() : 0, permits,
                          load.running, load.waiting, load.first_task});
    });
    return limits;
}

}  // namespace

InspectorHandle::InspectorHandle(const Executor& where, bool stacks, std::size_t timeline_events,
                                 bool cpu_time)
    : pool_(scheduler_of(where)) {
    Scheduler* const pool = pool_.live();
    if (!pool) return;
    history_ = std::make_unique<History>(stacks, timeline_events, cpu_time);
    watch_ = Watch::of(*pool);
    watch_->attach(*history_);
    pool->watch_point().add_watcher();
}

InspectorHandle::~InspectorHandle() {
    if (Scheduler* const pool = pool_.live()) {
        pool->watch_point().remove_watcher();
        watch_->detach(*history_);
    } else {
        keep_for_ever(std::move(watch_));
        keep_for_ever(std::move(history_));
    }
}

PoolState InspectorHandle::pool_state() const {
    Scheduler* const pool = pool_.live();
    if (!pool) return {};
    PoolState state{pool_.workers(), pool_.running(), pool_.queued(), pool_.paused(),
                    pool_.finished()};
    WaitMap waits;
    state.tasks = tasks(waits);
    state.limits = limits_of(*pool);
    state.budget = pool->threads().budget();
    if (state.budget != 0)
        state.requests = std::max(pool->workers().size(), state.workers) - state.workers;
    state.deadlock = waits.cycles(state.tasks, true);
    if (state.deadlock.empty()) state.stoppable_cycle = waits.cycles(state.tasks, false);
    return state;
}

std::vector<TaskInfo> InspectorHandle::tasks() const {
    WaitMap waits;
    return pool_.live() ? tasks(waits) : std::vector<TaskInfo>();
}

std::vector<TaskInfo> InspectorHandle::tasks(WaitMap& waits) const {
    const Clock::time_point now = watch_->clock().now();
    std::vector<TaskInfo> found;
    std::vector<std::tuple<Clock::time_point, std::uint64_t, std::size_t>> order;
    const auto add = [&](const TaskEvent& event, const Ancestry* ancestry) -> TaskInfo& {
        order.emplace_back(event.header.time, event.header.id, found.size());
        return found.emplace_back(info_of(event, ancestry));
    };

    // A coroutine is suspended a little before the task that ran it has ended.
    const std::vector<SuspendedTasks::Found> suspended =
        watch_->suspended().read(history_->generation);
    std::vector<FutureState*> states;
    std::set<std::uint64_t> suspended_ids;
    for (const SuspendedTasks::Found& task : suspended) {
        const Clock::time_point submitted = task.header.time;
        TaskInfo& info =
            add({task.header, submitted, submitted, 0, TaskStage::queued}, task.ancestry.get());
        info.suspended = true;
        info.suspended_for = std::max(now, task.since) - task.since;
        states.push_back(task.state.get());
        suspended_ids.insert(info.id);
    }
    std::set<std::tuple<Track, Clock::time_point, std::uint64_t, std::size_t>> stacks;
    watch_->live().for_each(
        history_->generation, now, [&](const TaskEvent& event, const TaskRecord& record) {
            if (suspended_ids.count(event.header.id) != 0) return;
            if (add(event, record.ancestry).running)
                stacks.emplace(event.track, event.started, event.header.id, found.size() - 1);
        });

    waits.read(states);
    for (TaskInfo& task : found) task.waits_for = waits.waits_for(task.id);
    for (auto outer = stacks.begin(); outer != stacks.end(); ++outer) {
        const auto inner = std::next(outer);
        if (inner == stacks.end() || std::get<0>(*inner) != std::get<0>(*outer)) continue;
        found[std::get<3>(*outer)].waits_for =
            "task " + std::to_string(std::get<2>(*inner)) + ", which it is running";
    }

    std::sort(order.begin(), order.end());
    std::vector<TaskInfo> sorted;
    sorted.reserve(found.size());
    for (const auto& place : order)
        sorted.push_back(std::move(found[std::get<std::size_t{2}>(place)]));
    return sorted;
}

std::map<std::string, LabelStats> InspectorHandle::by_label() const {
    if (!pool_.live()) return {};
    return watch_->read_histories([this] { return history_->by_label(); });
}

Timeline InspectorHandle::timeline() const {
    if (!pool_.live()) return {};
    TimelineBuilder builder;
    std::vector<std::shared_ptr<const LabelText>> labels;
    watch_->live().for_each(history_->generation, watch_->clock().now(),
                            [&](const TaskEvent& event, const TaskRecord& /*record*/) {
                                const LabelText* const label = event.header.label;
                                if (label) labels.push_back(label->shared_from_this());
                                builder.add(event);
                            });
    const History::Batches batches = watch_->read_histories([this] { return history_->batches(); });
    for (const auto& batch : batches) {
        for (const TaskEvent& event : batch->events) {
            if (event.header.generation >= history_->generation) builder.add(event);
        }
    }
    return std::move(builder).build(history_->timeline_events, pool_.workers());
}

// The byte before a return address is in the call, and so on its line.
std::string describe_return_address(const void* address) {
    const os::CodePlace place = os::locate_code(static_cast<const char*>(address) - 1);
    std::array<char, 17> digits{};
    std::to_chars(digits.data(), &digits.back(), place.address, 16);
    const std::string where = place.module + (place.module.empty() ? "0x" : "+0x") + digits.data();
    return place.function.empty() ? where : place.function + " (" + where + ')';
}

}  // namespace threadpool::detail

std::optional<threadpool::TaskInfo> threadpool::current_task() {
    const detail::TaskRecord* const task = detail::Submitter::current().task;
    if (!task) return std::nullopt;
    return detail::info_of(
        task->read(task->has_manual_clock ? detail::waiters_now() : detail::Clock::now()),
        task->ancestry);
}

namespace threadpool::detail {

THREADPOOL_DETAIL_AT_START void prepare_labels_for_fork() {
    renew_after_fork<Sleepers>();
}

}  // namespace threadpool::detail
