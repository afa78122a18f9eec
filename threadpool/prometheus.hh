/// @file
/// Writes the counters in Prometheus's text format. Serve it as `text/plain; version=0.0.4`.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <locale>
#include <map>
#include <set>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "base/errors.hh"
#include "base/text.hh"
#include "stats.hh"
#include "task_info.hh"

namespace threadpool {
namespace detail::prometheus {

// One byte that is not UTF-8 would fail the whole scrape, so it becomes U+FFFD.
inline std::string label_of(const char* key, std::string_view value) {
    const auto escape = [](std::string_view character) -> std::string_view {
        if (character == "\n") return "\\n";
        if (character == "\"") return "\\\"";
        if (character == "\\") return "\\\\";
        return character;
    };
    return key + ("=\"" + text::escaped(value, escape)) + '"';
}

inline std::pair<const char*, const char*> suffix_and_type(Metric::Kind kind) noexcept {
    if (kind == Metric::Kind::counter) return {"_total", "counter"};
    if (kind == Metric::Kind::duration) return {"_seconds_total", "counter"};
    if (kind == Metric::Kind::histogram) return {"_seconds", "histogram"};
    return {"", "gauge"};
}

inline double seconds(std::chrono::duration<double> duration) noexcept {
    return duration.count();
}

// Writes one pool's lines of one metric.
struct Series {
    void write(std::uint64_t count) const { out << name << '{' << label << "} " << count << '\n'; }

    void write(std::chrono::nanoseconds duration) const {
        out << name << '{' << label << "} " << seconds(duration) << '\n';
    }

    // A bound at each power of four, from 256 ns to 69 s.
    void write(const Histogram& histogram) const {
        std::uint64_t below = 0;
        std::size_t bucket = 0;
        for (std::chrono::nanoseconds bound{256}; bound < std::chrono::minutes(2); bound *= 4) {
            while (bucket < Histogram::bucket_of(bound)) below += histogram.buckets[bucket++];
            out << name << "_bucket{" << label << ",le=\"" << seconds(bound) << "\"} " << below
                << '\n';
        }
        out << name << "_bucket{" << label << ",le=\"+Inf\"} " << histogram.count() << '\n'
            << name << "_sum{" << label << "} " << seconds(histogram.sum) << '\n'
            << name << "_count{" << label << "} " << histogram.count() << '\n';
    }

    std::ostream& out;
    const std::string& name;
    const std::string& label;
};

// Writes metrics of rows, which are pairs of Prometheus's labels and a struct.
class Page {
public:
    Page() {
        out_.imbue(std::locale::classic());
        out_.precision(15);
    }

    template <typename Rows, typename Field>
    void write(const Metric& metric, const Rows& rows, Field field) {
        if (rows.empty()) return;
        const auto [suffix, type] = suffix_and_type(metric.kind);
        const std::string name = std::string("threadpool_") + metric.name + suffix;
        out_ << "# HELP " << name << ' ' << metric.help << "\n# TYPE " << name << ' ' << type
             << '\n';
        for (const auto& row : rows) Series{out_, name, row.first}.write(row.second.*field);
    }

    std::string text() const { return out_.str(); }

private:
    std::ostringstream out_;
};

using ByLabel = std::map<std::string, LabelStats>;

// Labels that differ only in bytes which are not UTF-8 make one row.
inline void add_rows(ByLabel& rows, const std::string& prefix, const ByLabel& by_label) {
    for (const auto& [label, stats] : by_label) {
        LabelStats& row = rows[prefix + label_of("label", label)];
        row.completed += stats.completed;
        row.failed += stats.failed;
        row.discarded += stats.discarded;
        row.queue_wait += stats.queue_wait;
        row.run_time += stats.run_time;
        row.cpu_time += stats.cpu_time;
    }
}

inline void add_rows(ByLabel& rows, const std::string& prefix,
                     const std::map<std::string, ByLabel>& pools) {
    for (const auto& pool : pools)
        add_rows(rows, prefix + label_of("pool", pool.first) + ',', pool.second);
}

}  // namespace detail::prometheus

/// Returns each field of Stats as a `threadpool_*` metric, with the name as its `pool` label.
/// Throws std::invalid_argument if two have one name.
inline std::string prometheus_text(const std::vector<std::pair<std::string, Stats>>& pools) {
    std::vector<std::pair<std::string, Stats>> rows;
    std::set<std::string> seen;
    for (const auto& [name, stats] : pools) {
        const std::string& label =
            rows.emplace_back(detail::prometheus::label_of("pool", name), stats).first;
        if (!seen.insert(label).second) {
            detail::throw_error(
                std::invalid_argument("threadpool: two pools are labelled " + label));
        }
    }
    detail::prometheus::Page page;
    Stats::for_each_field(
        [&](const Metric& metric, auto field) { page.write(metric, rows, field); });
    return page.text();
}

/// Returns an Inspector's by_label() as `threadpool_task_*` metrics with a `label` label. Given a
/// map from pools' names to those, they have a `pool` label too.
template <typename Value,
          typename = std::enable_if_t<std::is_same_v<Value, LabelStats> ||
                                      std::is_same_v<Value, detail::prometheus::ByLabel>>>
std::string prometheus_text(const std::map<std::string, Value>& by_label) {
    using Kind = Metric::Kind;
    detail::prometheus::ByLabel rows;
    detail::prometheus::add_rows(rows, "", by_label);
    detail::prometheus::Page page;
    page.write({"task_completed", Kind::counter, "Watched tasks run, failed ones included."}, rows,
               &LabelStats::completed);
    page.write({"task_failed", Kind::counter, "Watched tasks whose exception reached the pool."},
               rows, &LabelStats::failed);
    page.write({"task_discarded", Kind::counter, "Watched tasks accepted, then dropped."}, rows,
               &LabelStats::discarded);
    page.write({"task_queue_wait", Kind::histogram, "Watched tasks' time in the queue."}, rows,
               &LabelStats::queue_wait);
    page.write({"task_run_time", Kind::histogram, "Watched tasks' time running."}, rows,
               &LabelStats::run_time);
    const auto is_timed = [](const auto& row) { return row.second.cpu_time.count() != 0; };
    if (std::any_of(rows.begin(), rows.end(), is_timed)) {
        page.write({"task_cpu_time", Kind::histogram, "Watched tasks' CPU time."}, rows,
                   &LabelStats::cpu_time);
    }
    return page.text();
}

}  // namespace threadpool
