// The few shapes that a timeline is made of.
#pragma once

#include <cmath>
#include <cstddef>
#include <ostream>
#include <string>
#include <string_view>

#include "../text.hh"

namespace threadpool::detail {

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
        if (words.empty()) return text::write(out_, "/>\n");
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

}  // namespace threadpool::detail
