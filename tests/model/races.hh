// Finds races on plain memory. The library and the scenarios are compiled with -fsanitize=thread,
// and accesses.cc answers the compiler's calls in place of that sanitizer's runtime.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <utility>
#include <vector>

#include "checker.hh"

namespace model {

// Set by the real thread that searches. The bounded searches are the longest, and do without: a
// race shows in nearly any schedule that reaches it.
inline thread_local bool detects_races = false;

// The checker's vector clock for the running thread, which advances before each release.
struct ThreadClock {
    std::size_t thread = 0;
    std::uint64_t* seen = nullptr;  // Null outside a run.
};
ThreadClock current_clock() noexcept;

// Ends the run. The addresses are those of the two accesses' code.
void fail_for_race(const char* what, const void* earlier, const void* later) noexcept;

// For each byte, its last write and the reads since. It lasts one run.
class RaceDetector {
public:
    enum class Kind : std::uint8_t { read, write, free };

    static RaceDetector& instance() noexcept {
        static RaceDetector detector;
        return detector;
    }

    [[gnu::always_inline]] void access(ThreadClock clock, std::uintptr_t address, std::size_t size,
                                       Kind kind, const void* code) noexcept {
        for (std::size_t part = 0; size != 0; address += part, size -= part) {
            Line& found = line(address / line_size);
            const std::size_t offset = address % line_size;
            const std::size_t word = offset / word_size;
            if ((found.freed >> word & 1U) != 0) fail_for_race("USE AFTER FREE", found.freer, code);
            part = std::min(size, word_size - offset % word_size);
            const auto bytes = static_cast<std::uint8_t>(((1U << part) - 1) << offset % word_size);
            if (kind == Kind::free) {
                found.freed = static_cast<std::uint8_t>(found.freed | 1U << word);
                found.freer = code;
                if (found.newest[word] == 0) continue;
            }
            record(clock, found.newest[word],
                   {code, clock.seen[clock.thread] + 1, 0, bytes,
                    static_cast<std::uint8_t>(clock.thread), kind});
        }
    }

    // For std::atomic and std::mutex, which the checker does not schedule. Their loads are fresh.

    void acquire(ThreadClock clock, const void* object) noexcept {
        const Times& released = releases(object);
        for (std::size_t i = 0; i < most_threads; ++i) {
            clock.seen[i] = std::max(clock.seen[i], released[i]);
        }
    }

    void release(ThreadClock clock, const void* object) noexcept {
        ++clock.seen[clock.thread];
        Times& released = releases(object);
        for (std::size_t i = 0; i < most_threads; ++i) {
            released[i] = std::max(released[i], clock.seen[i]);
        }
    }

    // No block is reused within a run, so every use after a free is seen.
    void free_after_run(void* block) noexcept { freed_.push_back(block); }

    // Call it outside a run.
    void reset() noexcept {
        for (Line* used : used_) *used = {};
        for (void* block : freed_) std::free(block);
        used_.clear();
        freed_.clear();
        accesses_.resize(1);
        releases_.clear();
    }

private:
    static constexpr std::size_t word_size = 8;
    static constexpr std::size_t line_size = 64;
    static constexpr std::size_t line_count = std::size_t{1} << 14U;

    using Times = std::array<std::uint64_t, most_threads>;

    struct Access {
        const void* code;
        std::uint64_t time;
        std::uint32_t next;  // In accesses_. 0 ends the list.
        std::uint8_t bytes;  // A bit for each byte of the word.
        std::uint8_t thread;
        Kind kind;
    };

    struct Line {
        std::uintptr_t number = 0;
        const void* freer = nullptr;
        std::uint8_t freed = 0;                                     // A bit for each word.
        std::array<std::uint32_t, line_size / word_size> newest{};  // Each word's accesses.
    };

    // The vectors must not grow in a run, where free() comes back here.
    RaceDetector() : lines_(line_count), accesses_(1) {
        used_.reserve(line_count);
        accesses_.reserve(64 * line_count);
        releases_.reserve(line_count);
        freed_.reserve(4 * line_count);
    }

    Line& line(std::uintptr_t number) noexcept {
        for (std::size_t index = number;; ++index) {
            Line& found = lines_[index % line_count];
            if (found.number == number) return found;
            if (found.number != 0) continue;
            require(used_.size() < line_count / 2);
            found.number = number;
            used_.push_back(&found);
            return found;
        }
    }

    // An access stands in for the earlier ones that it is ordered after, unless it only reads what
    // they wrote.
    [[gnu::always_inline]] void record(ThreadClock clock, std::uint32_t& newest,
                                       Access access) noexcept {
        std::uint32_t unused = 0;
        for (std::uint32_t* link = &newest; *link != 0;) {
            Access& old = accesses_[*link];
            if ((old.bytes & access.bytes) != 0) {
                const bool ordered =
                    old.thread == access.thread || old.time <= clock.seen[old.thread];
                const bool both_read = old.kind == Kind::read && access.kind == Kind::read;
                if (!ordered && !both_read) fail_for_race("DATA RACE", old.code, access.code);
                if (access.kind != Kind::read || (both_read && ordered)) {
                    old.bytes = static_cast<std::uint8_t>(old.bytes & ~access.bytes);
                }
            }
            if (old.bytes == 0) {
                unused = std::exchange(*link, old.next);
            } else {
                link = &old.next;
            }
        }
        if (unused == 0) {
            require(accesses_.size() < accesses_.capacity());
            unused = static_cast<std::uint32_t>(accesses_.size());
            accesses_.emplace_back();
        }
        access.next = std::exchange(newest, unused);
        accesses_[unused] = access;
    }

    Times& releases(const void* object) noexcept {
        const auto found = std::find_if(releases_.begin(), releases_.end(),
                                        [object](const auto& one) { return one.first == object; });
        return found != releases_.end() ? found->second
                                        : releases_.emplace_back(object, Times{}).second;
    }

    std::vector<Line> lines_;
    std::vector<Line*> used_;
    std::vector<Access> accesses_;
    std::vector<std::pair<const void*, Times>> releases_;
    std::vector<void*> freed_;
};

}  // namespace model
