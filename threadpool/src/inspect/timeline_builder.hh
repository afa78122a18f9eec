#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "../../detail/inspect/timeline.hh"
#include "task_event.hh"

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
        for (const TaskEvent& event : events_) zero = std::min(zero, event.submission.time);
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
            return std::tie(one.submission.id, other.stage) <
                   std::tie(other.submission.id, one.stage);
        });
        const auto is_same = [](const TaskEvent& one, const TaskEvent& other) {
            return one.submission.id == other.submission.id;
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
        const Submission& from = event.submission;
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
            joins ? ++depths.back().second : --depths.back().second;
        }
    }

    using Change = std::pair<Time, bool>;  // A task joins the queue, or leaves it.

    std::vector<TaskEvent> events_;
    std::vector<Change> changes_;
    std::map<std::string_view, std::size_t> labels_;
};

}  // namespace threadpool::detail
