// The counters in Prometheus's text format.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <locale>
#include <set>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "stats.hh"

namespace threadpool {
namespace detail::prometheus {

// The length of the UTF-8 character that `text` starts with, or 0 if it is not one.
inline std::size_t character_length(std::string_view text) noexcept {
    const auto byte = [text](std::size_t i) -> unsigned {
        return i < text.size() ? static_cast<unsigned char>(text[i]) : 0U;
    };
    const unsigned lead = byte(0);
    if (lead < 0x80) return 1;
    if (lead < 0xC2 || lead > 0xF4) return 0;
    const unsigned least = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    const unsigned most = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    if (byte(1) < least || byte(1) > most) return 0;
    const std::size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    for (std::size_t i = 2; i < length; ++i) {
        if ((byte(i) & 0xC0U) != 0x80) return 0;
    }
    return length;
}

// One byte that is not UTF-8 would fail the whole scrape, so it becomes U+FFFD.
inline std::string label_of(std::string_view name) {
    std::string label = "pool=\"";
    while (!name.empty()) {
        const std::size_t length = character_length(name);
        if (name[0] == '"' || name[0] == '\\') label += '\\';
        label += length == 0 ? "\xEF\xBF\xBD" : name[0] == '\n' ? "\\n" : name.substr(0, length);
        name.remove_prefix(std::max<std::size_t>(length, 1));
    }
    return label + '"';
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

}  // namespace detail::prometheus

// Each field of Stats as a `threadpool_*` metric, with the name as its `pool` label. Throws
// std::invalid_argument if two have one name.
inline std::string prometheus_text(const std::vector<std::pair<std::string, Stats>>& pools) {
    std::vector<std::string> labels;
    std::set<std::string> seen;
    for (const auto& pool : pools) {
        labels.push_back(detail::prometheus::label_of(pool.first));
        if (!seen.insert(labels.back()).second) {
            throw std::invalid_argument("threadpool: two pools are labelled " + labels.back());
        }
    }
    if (pools.empty()) return {};

    std::ostringstream out;
    out.imbue(std::locale::classic());
    out.precision(15);
    Stats::for_each_field([&](const Metric& metric, auto field) {
        const auto [suffix, type] = detail::prometheus::suffix_and_type(metric.kind);
        const std::string name = std::string("threadpool_") + metric.name + suffix;
        out << "# HELP " << name << ' ' << metric.help << "\n# TYPE " << name << ' ' << type
            << '\n';
        for (std::size_t i = 0; i < pools.size(); ++i) {
            detail::prometheus::Series{out, name, labels[i]}.write(pools[i].second.*field);
        }
    });
    return out.str();
}

}  // namespace threadpool
