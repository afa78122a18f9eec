// Draws a timeline as SVG.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <numeric>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "../base/text.hh"
#include "inspector_handle.hh"

namespace threadpool::detail {

// The few shapes that a timeline is made of.

// Coordinates are not negative. `attributes` are ours, and `words` may be a user's.
class Svg {
public:
    static constexpr double character_width = 7.3;

    Svg(std::ostream& out, double width, double height) : out_(out) {
        text::write(out_, R"(<svg xmlns="http://www.w3.org/2000/svg" width=")", number(width),
                    R"(" height=")", number(height), R"(" viewBox="0 0 )", number(width), " ",
                    number(height),
                    R"(" font-family="monospace" font-size="12" shape-rendering="crispEdges">)",
                    "\n");
        box(0, 0, width, height, "#fff");
    }

    void end() const { text::write(out_, "</svg>\n"); }

    // `words` show when the pointer rests on it.
    void box(double x, double y, double width, double height, std::string_view fill,
             std::string_view words = {}, std::string_view attributes = {}) const {
        text::write(out_, "<rect x=\"", number(x), "\" y=\"", number(y), "\" width=\"",
                    number(width), "\" height=\"", number(height), "\" fill=\"", fill, "\"",
                    attributes);
        if (words.empty()) {
            text::write(out_, "/>\n");
            return;
        }
        text::write(out_, "><title>", text::xml_text(words), "</title></rect>\n");
    }

    void print(double x, double y, std::string_view words, std::string_view attributes = {}) const {
        text::write(out_, "<text x=\"", number(x), "\" y=\"", number(y), "\"", attributes, ">",
                    text::xml_text(words), "</text>\n");
    }

    // As much of `words` as fits, or nothing if that would be too little to read.
    static std::string fitted(std::string_view words, double width) {
        std::size_t end = 0;
        std::size_t last_start = 0;
        std::size_t count = 0;
        for (; end < words.size() && static_cast<double>(count + 1) * character_width <= width;
             ++count) {
            last_start = end;
            end += std::max<std::size_t>(text::character_length(words.substr(end)), 1);
        }
        if (end == words.size()) return std::string(words);
        return count < 4 ? "" : std::string(words.substr(0, last_start)) + "\xE2\x80\xA6";
    }

private:
    static std::string number(double value) {
        return text::fixed_point(std::llround(value * 10), 1);
    }

    std::ostream& out_;
};

// A timeline as a picture: a lane for each worker, the queue's depth, and a legend. Its size
// follows its width in pixels, and not the number of tasks.
class TimelinePicture {
public:
    explicit TimelinePicture(const Timeline& timeline)
        : timeline_(timeline),
          span_((std::max)(timeline.end - timeline.begin, Time(1))),
          lanes_(timeline.workers),
          colour_of_(timeline.labels.size(), other) {
        std::vector<Total> totals(timeline.labels.size());
        for (const Slice& slice : timeline.slices) {
            const std::size_t lane = std::min<std::size_t>(slice.track, timeline.workers);
            if (lane == lanes_.size()) lanes_.emplace_back();
            lanes_[lane].push_back(&slice);
            totals[slice.label].add({slice.label, 1, slice.length()});
            if (!longest_ || slice.length() > longest_->length()) longest_ = &slice;
        }
        std::stable_sort(totals.begin(), totals.end(),
                         [](const Total& one, const Total& next) { return one.time > next.time; });
        for (const Total& total : totals) {
            if (total.tasks == 0) break;
            if (legend_.size() < palette.size()) legend_.emplace_back();
            legend_.back().add(total);
            colour_of_[total.label] = legend_.size() - 1;
        }
    }

    void write(std::ostream& out) const {
        const double depth_top = lane_top(lanes_.size()) + 4;
        const double legend_top = depth_top + depth_height + 44;
        const std::size_t legend_rows = (legend_.size() + 1) / 2;
        const Svg svg(out, left + columns + 30, legend_top + 18 * static_cast<double>(legend_rows));
        draw_heading(svg);
        draw_axis(svg, depth_top + depth_height);
        for (std::size_t lane = 0; lane < lanes_.size(); ++lane) draw_lane(svg, lane);
        draw_depth(svg, depth_top);
        draw_legend(svg, legend_top);
        svg.end();
    }

private:
    using Slice = Timeline::Slice;
    using Time = Timeline::Time;

    struct Total {
        void add(const Total& more) noexcept {
            *this = {more.label, tasks + more.tasks, time + more.time};
        }

        std::size_t label = 0;
        std::size_t tasks = 0;
        Time time{};
    };

    // After Okabe and Ito's, which readers with any colour vision can tell apart.
    static constexpr std::array<const char*, 8> palette{"#56b4e9", "#e69f00", "#2fb58b", "#cc79a7",
                                                        "#e8d93a", "#e8753a", "#8f9bea", "#aaa"};
    static constexpr std::size_t other = palette.size() - 1;

    static constexpr std::size_t columns = 800;
    static constexpr double left = 90;
    static constexpr double top = 52;
    static constexpr double lane_height = 26;
    static constexpr double depth_height = 50;
    static constexpr double narrowest = 3;  // Pixels of a task that is drawn on its own.

    // The share of a pixel's time that each colour's tasks took.
    using Column = std::array<double, palette.size()>;

    static double lane_top(std::size_t lane) noexcept {
        return top + (lane_height + 4) * static_cast<double>(lane);
    }

    double x_of(Time time) const noexcept {
        const auto part = static_cast<double>((std::max)(time - timeline_.begin, Time()).count());
        return columns * part / static_cast<double>(span_.count());
    }

    std::size_t column_of(Time time) const noexcept {
        return (std::min)(static_cast<std::size_t>(x_of(time)), columns - 1);
    }

    std::string name_of(std::size_t label) const {
        return std::string(text::shown(timeline_.labels[label]));
    }

    std::string name_of(const Slice& slice) const {
        const char* state = "";
        if (slice.stage == TaskStage::running) state = ", still running";
        if (slice.stage == TaskStage::failed) state = ", failed";
        return name_of(slice.label) + ", " + text::duration(slice.length()) + state;
    }

    static std::string tasks(std::size_t count) {
        return std::to_string(count) + (count == 1 ? " task" : " tasks");
    }

    void draw_heading(const Svg& svg) const {
        svg.print(left, 18, tasks(timeline_.slices.size()) + " in " + text::duration(span_),
                  R"( font-weight="bold")");
        if (!longest_) return;
        const std::string key = "Failed tasks have a red edge, and the longest a black one: ";
        svg.print(left, 36, Svg::fitted(key + name_of(*longest_), columns));
    }

    void draw_axis(const Svg& svg, double bottom) const {
        Time step(1);
        for (std::size_t i = 0; step * 8 < span_; ++i) step = i % 3 == 1 ? step * 5 / 2 : step * 2;
        for (Time time{}; time <= span_; time += step) {
            const double x = left + x_of(timeline_.begin + time);
            svg.box(x, top - 4, 1, bottom - top + 8, "#bbb");
            svg.print(x, bottom + 17, time == Time() ? "0" : text::duration(time),
                      R"( text-anchor="middle")");
        }
    }

    // Wide tasks are boxes. Narrow ones are summed for each pixel, into bars whose height is the
    // share of the time that they took.
    void draw_lane(const Svg& svg, std::size_t lane) const {
        const double y = lane_top(lane);
        svg.print(left - 8, y + 17,
                  lane < timeline_.workers ? "worker " + std::to_string(lane) : "waiters",
                  R"( text-anchor="end")");
        svg.box(left, y, columns, lane_height, "#000", {}, R"( fill-opacity="0.05")");
        std::vector<Column> busy(columns);
        for (const Slice* slice : lanes_[lane]) {
            const double begin = x_of(slice->started);
            const double end = x_of(slice->ended);
            if (end - begin >= narrowest) {
                draw_task(svg, *slice, y);
                continue;
            }
            for (std::size_t i = column_of(slice->started); i <= column_of(slice->ended); ++i) {
                const auto x = static_cast<double>(i);
                busy[i][colour_of_[slice->label]] += (std::min)(end, x + 1) - (std::max)(begin, x);
            }
        }
        for (std::size_t i = 0; i < columns; ++i)
            draw_column(svg, busy[i], static_cast<double>(i), y);
        if (std::find(lanes_[lane].begin(), lanes_[lane].end(), longest_) == lanes_[lane].end())
            return;
        const double x = x_of(longest_->started);
        svg.box(left + x, y, (std::max)(x_of(longest_->ended) - x, 1.0), lane_height, "none", {},
                R"( stroke="#000" stroke-width="2")");
    }

    void draw_task(const Svg& svg, const Slice& slice, double y) const {
        const double x = x_of(slice.started);
        const double width = x_of(slice.ended) - x;
        svg.box(left + x, y, width, lane_height, palette[colour_of_[slice.label]], name_of(slice),
                slice.stage == TaskStage::failed ? R"( stroke="#d00" stroke-width="2")"
                                                 : R"( stroke="#fff")");
        std::string words = Svg::fitted(name_of(slice), width - 6);
        if (words != name_of(slice)) words = Svg::fitted(name_of(slice.label), width - 6);
        if (!words.empty()) svg.print(left + x + 3, y + 17, words);
    }

    // However short its tasks, a column is high enough to see. Nested tasks can sum to over 1.
    static void draw_column(const Svg& svg, const Column& shares, double x, double y) {
        const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
        if (total <= 0) return;
        const double scale = std::clamp(total * lane_height, 2.0, lane_height) / total;
        double bottom = y + lane_height;
        for (std::size_t colour = 0; colour < shares.size(); ++colour) {
            const double height = shares[colour] * scale;
            bottom -= height;
            if (height > 0) svg.box(left + x, bottom, 1, height, palette[colour]);
        }
    }

    // The most in each pixel's time.
    void draw_depth(const Svg& svg, double y) const {
        std::vector<std::size_t> depths(columns);
        std::size_t column = 0;
        std::size_t last = 0;
        for (const auto& [time, depth] : timeline_.queue_depth) {
            while (column < column_of(time)) depths[++column] = last;
            depths[column] = (std::max)(depths[column], depth);
            last = depth;
        }
        while (column + 1 < columns) depths[++column] = last;
        const std::size_t most = *std::max_element(depths.begin(), depths.end());
        svg.print(left - 8, y + 22, "queued", R"( text-anchor="end")");
        svg.print(left - 8, y + 38, "max " + std::to_string(most), R"( text-anchor="end")");
        for (std::size_t begin = 0, end = 0; begin < columns; begin = end) {
            while (end < columns && depths[end] == depths[begin]) ++end;
            if (depths[begin] == 0) continue;
            const double share = static_cast<double>(depths[begin]) / static_cast<double>(most);
            const double height = (std::max)(share * depth_height, 1.0);
            svg.box(left + static_cast<double>(begin), y + depth_height - height,
                    static_cast<double>(end - begin), height, "#778");
        }
    }

    void draw_legend(const Svg& svg, double legend_top) const {
        constexpr double width = columns / 2.0;
        const bool has_others = std::count(colour_of_.begin(), colour_of_.end(), other) > 1;
        for (std::size_t i = 0; i < legend_.size(); ++i) {
            const std::size_t row = i / 2;
            const double x = left + (i % 2 == 0 ? 0 : width);
            const double y = legend_top + 18 * static_cast<double>(row);
            const std::string name =
                i == other && has_others ? "(the rest)" : name_of(legend_[i].label);
            svg.box(x, y - 10, 12, 12, palette[i], name);
            svg.print(x + 18, y,
                      Svg::fitted(name, width - 210) + ": " + tasks(legend_[i].tasks) + ", " +
                          text::duration(legend_[i].time));
        }
    }

    const Timeline& timeline_;
    const Time span_;
    std::vector<std::vector<const Slice*>> lanes_;  // The workers', and then one for all waiters.
    std::vector<std::size_t> colour_of_;            // By label.
    std::vector<Total> legend_;                     // By colour.
    const Slice* longest_ = nullptr;
};

inline void write_svg(std::ostream& out, const Timeline& timeline) {
    TimelinePicture(timeline).write(out);
}

}  // namespace threadpool::detail
