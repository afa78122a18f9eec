// Reading what has been watched.

#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "../../detail/inspect/inspector_handle.hh"
#include "../../detail/no_destructor.hh"
#include "../sched/scheduler.hh"
#include "../workloads/limit_source.hh"
#include "timeline_builder.hh"
#include "wait_map.hh"
#include "watch.hh"

namespace threadpool::detail {
namespace {

TaskInfo info_of(const TaskEvent& event, const Ancestry* ancestry) {
    const Submission& from = event.submission;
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

std::vector<LineState> lines_of(Scheduler& pool) {
    std::vector<LineState> lines;
    LimitSource* const limits = pool.sources().find_as<LimitSource>();
    if (!limits) return lines;
    limits->for_each_with_tasks([&lines](Limit& limit) {
        const Limit::Load load = limit.load();
        const std::size_t permits = limit.permits() < INT32_MAX ? limit.permits() : SIZE_MAX;
        if (load.in_line == 0 || (load.running < permits && !limit.is_workload())) return;
        lines.push_back({limit.is_workload() ? limit.account()->weight() : 0, permits, load.running,
                         load.in_line, load.first_task});
    });
    return lines;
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
    state.lines = lines_of(*pool);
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
        order.emplace_back(event.submission.time, event.submission.id, found.size());
        return found.emplace_back(info_of(event, ancestry));
    };

    // A coroutine is suspended a little before the task that ran it has ended.
    const std::vector<SuspendedTasks::Found> suspended =
        watch_->suspended().read(history_->generation);
    std::vector<FutureState*> states;
    std::set<std::uint64_t> suspended_ids;
    for (const SuspendedTasks::Found& task : suspended) {
        const Clock::time_point submitted = task.submission.time;
        TaskInfo& info =
            add({task.submission, submitted, submitted, 0, TaskStage::queued}, task.ancestry.get());
        info.suspended = true;
        info.suspended_for = std::max(now, task.since) - task.since;
        states.push_back(task.state.get());
        suspended_ids.insert(info.id);
    }
    std::set<std::tuple<Track, Clock::time_point, std::uint64_t, std::size_t>> stacks;
    watch_->live().for_each(
        history_->generation, now, [&](const TaskEvent& event, const TaskRecord& record) {
            if (suspended_ids.count(event.submission.id) != 0) return;
            if (add(event, record.ancestry).running)
                stacks.emplace(event.track, event.started, event.submission.id, found.size() - 1);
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
                                const LabelText* const label = event.submission.label;
                                if (label) labels.push_back(label->shared_from_this());
                                builder.add(event);
                            });
    const History::Batches batches = watch_->read_histories([this] { return history_->batches(); });
    for (const auto& batch : batches) {
        for (const TaskEvent& event : batch->events) {
            if (event.submission.generation >= history_->generation) builder.add(event);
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
