// Users' text and our numbers, for other formats. None of it depends on a locale.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <ostream>
#include <string>
#include <string_view>
#include "compiler.hh"

namespace threadpool::detail::text {

inline constexpr std::string_view replacement = "\xEF\xBF\xBD";  // U+FFFD

// The length of the UTF-8 character that `text` starts with, or 0 if it is not one.
inline std::size_t character_length(std::string_view text) noexcept {
    const auto byte = [text](std::size_t i) -> unsigned {
        return i < text.size() ? static_cast<unsigned char>(text[i]) : 0U;
    };
    const unsigned lead = byte(0);
    if (lead < 0x80) return 1;
    if (lead < 0xC2 || lead > 0xF4) return 0;
    // Some leads narrow the next byte, which rules out long forms, surrogates and what is past
    // Unicode.
    if ((lead == 0xE0 && byte(1) < 0xA0) || (lead == 0xF0 && byte(1) < 0x90)) return 0;
    if ((lead == 0xED && byte(1) > 0x9F) || (lead == 0xF4 && byte(1) > 0x8F)) return 0;

    std::size_t length = 2;
    if (lead >= 0xE0) length = 3;
    if (lead >= 0xF0) length = 4;
    for (std::size_t i = 1; i < length; ++i) {
        if ((byte(i) & 0xC0U) != 0x80) return 0;
    }
    return length;
}

// Joins `escape(character)` for each. A byte that is not UTF-8 becomes U+FFFD.
template <typename Escape>
std::string escaped(std::string_view text, Escape escape) {
    std::string result;
    while (!text.empty()) {
        const std::size_t length = character_length(text);
        result += escape(length == 0 ? replacement : text.substr(0, length));
        text.remove_prefix(length == 0 ? 1 : length);
    }
    return result;
}

// C0, DEL or C1. The last byte of one is its code point.
inline bool is_control(std::string_view character) noexcept {
    const auto last = static_cast<unsigned char>(character.back());
    return last < 0x20 || last == 0x7F || (character.front() == '\xC2' && last < 0xA0);
}

// Whether XML cannot hold it, or a picture could not show it.
inline bool is_unprintable(std::string_view character) noexcept {
    return is_control(character) || character == "\xEF\xBF\xBE" || character == "\xEF\xBF\xBF";
}

// As a JSON string, quotes and all. It is one line, and safe for a terminal.
THREADPOOL_DETAIL_COLD inline std::string json_string(std::string_view text) {
    const auto escape = [](std::string_view character) {
        constexpr std::string_view digits = "0123456789abcdef";
        const auto last = static_cast<unsigned char>(character.back());
        if (character == "\n") return std::string("\\n");
        if (is_control(character))
            return std::string("\\u00") + digits[last / 16] + digits[last % 16];
        return std::string(last == '"' || last == '\\' ? "\\" : "").append(character);
    };
    return '"' + escaped(text, escape) + '"';
}

// For an element's content. What XML cannot hold becomes U+FFFD.
inline std::string xml_text(std::string_view text) {
    return escaped(text, [](std::string_view character) {
        if (character.size() == 1 && character.find_first_of("<>&\"'\t\n\r") == 0) {
            return "&#" + std::to_string(int{character[0]}) + ';';
        }
        return std::string(is_unprintable(character) ? replacement : character);
    });
}

// A count of tenths, hundredths or the like, which is not negative, as "12.34".
inline std::string fixed_point(std::int64_t count, std::size_t decimals) {
    std::string digits = std::to_string(count);
    if (digits.size() <= decimals) digits.insert(0, decimals + 1 - digits.size(), '0');
    return decimals == 0 ? digits : digits.insert(digits.size() - decimals, 1, '.');
}

// To three figures, as "1.25 ms".
inline std::string duration(std::chrono::nanoseconds time) {
    constexpr std::array<const char*, 4> units{" ns", " us", " ms", " s"};
    std::int64_t count = time.count() < 0 ? 0 : time.count();
    std::size_t dropped = 0;
    for (; count >= 1000 && dropped < 9; ++dropped) count /= 10;
    const std::size_t unit = (dropped + 2) / 3;
    return fixed_point(count, 3 * unit - dropped) + units[unit];
}

// Unformatted, so the stream's width and locale do not matter.
template <typename... Parts>
void write(std::ostream& out, const Parts&... parts) {
    for (const std::string_view part : {std::string_view(parts)...}) {
        out.write(part.data(), static_cast<std::streamsize>(part.size()));
    }
}

// What the pictures and reports call a label.
inline std::string_view shown(std::string_view label) noexcept {
    return label.empty() ? "(no label)" : label;
}

}  // namespace threadpool::detail::text
