// A timeline in Chrome's Trace Event Format.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <ostream>
#include <set>
#include <string>
#include <vector>

#include "../base/text.hh"
#include "inspector_handle.hh"

namespace threadpool::detail {

class TraceWriter {
public:
    TraceWriter(std::ostream& out, const Timeline& timeline) : out_(out), timeline_(timeline) {
        place_arrows();
    }

    void write() const {
        text::write(out_, R"({"displayTimeUnit":"ns","traceEvents":[)", "\n",
                    R"({"ph":"M","pid":1,"name":"process_name","args":{"name":"threadpool"}})");
        name_tracks();
        for (const Timeline::Slice& slice : timeline_.slices) {
            write_slice(slice);
            const auto [first, last] = arrows_.equal_range(&slice);
            for (auto arrow = first; arrow != last; ++arrow)
                start_arrow(*arrow->second.to, arrow->second.time);
        }
        for (const auto& [time, depth] : timeline_.queue_depth) {
            event("C", 0, time, R"("name":"queue depth","args":{"queued":)", std::to_string(depth),
                  "}");
        }
        text::write(out_, "\n]}\n");
    }

private:
    using Slice = Timeline::Slice;

    struct Arrow {
        const Slice* to;
        Timeline::Time time;
    };

    // Perfetto starts an arrow from the slice that began last on its track, even if that has ended.
    // So one from a task that has run another inside it must start with that task.
    void place_arrows() {
        struct Begun {
            const Slice* slice;
            std::size_t outer;  // It is a place in the same track, plus 1, or 0.
        };
        std::map<Track, std::vector<Begun>> tracks;
        const auto enclosing = [](const std::vector<Begun>& track, std::size_t place,
                                  Timeline::Time time) {
            while (place != 0 && track[place - 1].slice->ended < time)
                place = track[place - 1].outer;
            return place;
        };
        for (const Slice& slice : timeline_.slices) {
            std::vector<Begun>& track = tracks[slice.track];
            track.push_back({&slice, enclosing(track, track.size(), slice.ended)});
        }
        for (const Slice& slice : timeline_.slices) {
            const std::vector<Begun>& track = tracks[slice.submitter];
            const auto has_begun = [&slice](const Begun& one) {
                return one.slice < &slice && one.slice->started <= slice.submitted;
            };
            const auto last = static_cast<std::size_t>(
                std::partition_point(track.begin(), track.end(), has_begun) - track.begin());
            const std::size_t place = enclosing(track, last, slice.submitted);
            if (place == 0) continue;
            const Slice& from = *track[place - 1].slice;
            arrows_.emplace(&from, Arrow{&slice, place == last ? slice.submitted : from.started});
            from_task_.insert(&slice);
        }
    }

    void start_arrow(const Slice& to, Timeline::Time time) const {
        event("s", to.submitter, time, R"("name":"submit","cat":"submit","id":)",
              std::to_string(to.id));
    }

    static std::string microseconds(Timeline::Time time) {
        return text::fixed_point(time.count(), 3);
    }

    // Viewers keep thread 0 for the kernel's idle task.
    template <typename... Fields>
    void event(const char* phase, Track track, Timeline::Time time, const Fields&... fields) const {
        text::write(out_, ",\n{\"ph\":\"", phase, R"(","pid":1,"tid":)", std::to_string(track + 1),
                    ",\"ts\":", microseconds(time), ",", fields..., "}");
    }

    void name_tracks() const {
        std::set<Track> tracks;
        for (Track worker = 0; worker < timeline_.workers; ++worker) tracks.insert(worker);
        for (const auto& slice : timeline_.slices) tracks.insert({slice.submitter, slice.track});
        for (const Track track : tracks) {
            event("M", track, {}, R"("name":"thread_name","args":{"name":")",
                  track < first_outside_track ? "worker " : "thread ",
                  std::to_string(track % first_outside_track), "\"}");
        }
    }

    // An arrow must start from something. Where no task was running, that is a mark.
    void write_slice(const Timeline::Slice& slice) const {
        const std::string id = std::to_string(slice.id);
        const char* outcome = "completed";
        if (slice.stage == TaskStage::running) outcome = "running";
        if (slice.stage == TaskStage::failed) outcome = "failed";
        if (from_task_.count(&slice) == 0) {
            event("i", slice.submitter, slice.submitted,
                  R"("name":"submit","cat":"submit","s":"t")");
            start_arrow(slice, slice.submitted);
        }
        event("X", slice.track, slice.started, "\"dur\":", microseconds(slice.length()),
              R"(,"cat":"task","name":)",
              text::json_string(text::shown(timeline_.labels[slice.label])), R"(,"args":{"id":)",
              id, ",\"parent\":", std::to_string(slice.parent),
              ",\"priority\":", std::to_string(slice.priority),
              ",\"queued_us\":", microseconds(slice.started - slice.submitted), R"(,"outcome":")",
              outcome, "\"}");
        event("f", slice.track, slice.started, R"("name":"submit","cat":"submit","bp":"e","id":)",
              id);
    }

    std::ostream& out_;
    const Timeline& timeline_;
    std::multimap<const Slice*, Arrow> arrows_;  // They are by the task that they start from.
    std::set<const Slice*> from_task_;
};

inline void write_json(std::ostream& out, const Timeline& timeline) {
    TraceWriter(out, timeline).write();
}

}  // namespace threadpool::detail
