#pragma once

#include <algorithm>
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "../../detail/async/timer.hh"

namespace threadpool::detail {

// One clock's timers, earliest first and equals in the order added. Each knows its position, so it
// can leave from the middle. Not thread-safe.
class TimerHeap {
public:
    explicit TimerHeap(ReadClock source) noexcept : clock(source) {}

    bool empty() const noexcept { return entries_.empty(); }
    TimerState& first() const noexcept { return *entries_.front().timer; }
    Ticks first_time() const noexcept { return empty() ? INT64_MAX : entries_.front().time; }

    // Throws std::bad_alloc, and then nothing has changed.
    void push(TimerState& timer, Ticks time) {
        entries_.emplace_back();
        timer.heap_ = this;
        settle(entries_.size() - 1, {time, arrivals_++, &timer});
    }

    // The rest need no memory.

    void move(TimerState& timer, Ticks time) noexcept {
        settle(timer.position_, {time, entries_[timer.position_].arrival, &timer});
    }

    void remove(TimerState& timer) noexcept {
        assert(timer.heap_ == this && entries_[timer.position_].timer == &timer);
        timer.heap_ = nullptr;
        const Entry last = entries_.back();
        entries_.pop_back();
        if (last.timer != &timer) settle(timer.position_, last);
        if (entries_.capacity() > 256 && entries_.size() < entries_.capacity() / 4) {
            entries_.shrink_to_fit();  // If there is no memory this does nothing.
        }
    }

    const ReadClock clock;

private:
    static constexpr std::size_t arity = 4;  // Fewer levels, and so fewer cache misses, than 2.

    struct Entry {
        bool operator<(const Entry& other) const noexcept {
            return time != other.time ? time < other.time : arrival < other.arrival;
        }

        Ticks time;
        std::uint64_t arrival;
        TimerState* timer;
    };

    // Fills the hole at `position`, moving it up or down to where `entry` belongs.
    void settle(std::size_t position, const Entry& entry) noexcept {
        const auto fill_from = [this, &position](std::size_t other) {
            put(position, entries_[other]);
            position = other;
        };
        while (position != 0 && entry < entries_[(position - 1) / arity]) {
            fill_from((position - 1) / arity);
        }
        for (std::size_t child = 0; (child = position * arity + 1) < entries_.size();) {
            const Entry* const all = entries_.data();
            const Entry* const least =
                std::min_element(all + child, all + std::min(child + arity, entries_.size()));
            if (!(*least < entry)) break;
            fill_from(static_cast<std::size_t>(least - all));
        }
        put(position, entry);
    }

    void put(std::size_t position, const Entry& entry) noexcept {
        entries_[position] = entry;
        entry.timer->position_ = position;
    }

    std::vector<Entry> entries_;
    std::uint64_t arrivals_ = 0;
};

}  // namespace threadpool::detail
