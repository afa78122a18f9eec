// Fits a thread's name into the few bytes that the system keeps.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>

namespace threadpool::detail {

struct Span {
    std::size_t begin = 0;
    std::size_t end = 0;
};

// The last run of digits, or an empty span.
inline Span last_number(std::string_view name) noexcept {
    constexpr std::string_view digits = "0123456789";
    const std::size_t last = name.find_last_of(digits);
    if (last == std::string_view::npos) return {};
    return {name.find_last_not_of(digits, last) + 1, last + 1};
}

// At most `limit` bytes of UTF-8, ending on a character boundary.
inline std::string_view whole_characters(std::string_view text, std::size_t limit) noexcept {
    if (text.size() <= limit) return text;
    while (limit != 0 && (static_cast<unsigned char>(text[limit]) & 0xC0U) == 0x80U) --limit;
    return text.substr(0, limit);
}

// Cuts the end off `name`, or, if that would lose `index`, the text just before it.
inline std::string shorten_name(std::string_view name, Span index, std::size_t limit) {
    if (index.end <= limit) return std::string(whole_characters(name, limit));
    const std::size_t kept = std::min(index.end - index.begin, limit);
    std::string shortened(whole_characters(name.substr(0, index.begin), limit - kept));
    return shortened.append(name.substr(index.end - kept, kept));
}

}  // namespace threadpool::detail
