// A timeline in Chrome's Trace Event Format.
#pragma once

#include <cstddef>
#include <ostream>
#include <set>
#include <string>
#include <vector>

#include "../text.hh"
#include "timeline.hh"

namespace threadpool::detail {

class TraceWriter {
public:
    TraceWriter(std::ostream& out, const Timeline& timeline) : out_(out), timeline_(timeline) {}

    void write() const {
        text::write(out_, R"({"displayTimeUnit":"ns","traceEvents":[)", "\n",
                    R"({"ph":"M","pid":1,"name":"process_name","args":{"name":"threadpool"}})");
        name_tracks();
        for (const Timeline::Slice& slice : timeline_.slices) write_slice(slice);
        for (const auto& [time, depth] : timeline_.queue_depth) {
            event("C", 0, time, R"("name":"queue depth","args":{"queued":)", std::to_string(depth),
                  "}");
        }
        text::write(out_, "\n]}\n");
    }

private:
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

    // An arrow must start from something. On a worker, that is the task which submitted.
    void write_slice(const Timeline::Slice& slice) const {
        const std::string id = std::to_string(slice.id);
        const char* const outcome = slice.stage == TaskStage::running  ? "running"
                                    : slice.stage == TaskStage::failed ? "failed"
                                                                       : "completed";
        if (slice.submitter >= first_outside_track) {
            event("i", slice.submitter, slice.submitted,
                  R"("name":"submit","cat":"submit","s":"t")");
        }
        event("s", slice.submitter, slice.submitted, R"("name":"submit","cat":"submit","id":)", id);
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
};

inline void write_json(std::ostream& out, const Timeline& timeline) {
    TraceWriter(out, timeline).write();
}

}  // namespace threadpool::detail
