// Reading what has been watched.

#include <algorithm>
#include <array>
#include <charconv>
#include <memory>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "../../detail/inspect/inspector_handle.hh"
#include "../../detail/no_destructor.hh"
#include "../sched/scheduler.hh"
#include "timeline_builder.hh"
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

}  // namespace

InspectorHandle::InspectorHandle(const Executor& where, bool stacks, std::size_t timeline_events)
    : pool_(scheduler_of(where)) {
    Scheduler* const pool = pool_.live();
    if (!pool) return;
    history_ = std::make_unique<History>(stacks, timeline_events);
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

PoolState InspectorHandle::pool_state() const noexcept {
    if (!pool_.live()) return {};
    return {pool_.workers(), pool_.running(), pool_.queued(), pool_.paused(), pool_.finished()};
}

std::vector<TaskInfo> InspectorHandle::tasks() const {
    if (!pool_.live()) return {};
    std::vector<TaskInfo> found;
    std::vector<std::tuple<Clock::time_point, std::uint64_t, std::size_t>> order;
    watch_->live().for_each(
        history_->generation, Clock::now(), [&](const TaskEvent& event, const TaskRecord& record) {
            order.emplace_back(event.submission.time, event.submission.id, found.size());
            found.push_back(info_of(event, record.ancestry));
        });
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
    watch_->live().for_each(history_->generation, Clock::now(),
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
    return detail::info_of(task->read(detail::Clock::now()), task->ancestry);
}
