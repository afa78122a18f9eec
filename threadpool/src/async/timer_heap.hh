#pragma once

#include <cassert>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "../../detail/async/alarm.hh"
#include "../../detail/deadline.hh"
#include "../queue/sift.hh"

namespace threadpool::detail {

// One clock's timers, earliest first and equals in the order added. Each knows its position, so it
// can leave from the middle. Not thread-safe.
class TimerHeap {
public:
    explicit TimerHeap(ReadClock source) noexcept : clock(source) {}

    bool empty() const noexcept { return entries_.empty(); }
    Alarm& first() const noexcept { return *entries_.front().timer; }
    Ticks first_time() const noexcept { return empty() ? INT64_MAX : entries_.front().time; }

    // Throws std::bad_alloc, and then nothing has changed.
    void push(Alarm& timer, Ticks time) {
        entries_.emplace_back();
        timer.heap_ = this;
        settle(entries_.size() - 1, {time, arrivals_++, &timer});
    }

    // The rest need no memory.

    void move(Alarm& timer, Ticks time) noexcept {
        settle(timer.position_, {time, entries_[timer.position_].arrival, &timer});
    }

    void remove(Alarm& timer) noexcept {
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

    // A user's clock is read on another thread, which leaves its reading here.
    std::optional<Ticks> reading;
    bool is_being_read = false;
    Deadline next_reading = no_waiting;

private:
    struct Entry {
        bool operator<(const Entry& other) const noexcept {
            return time != other.time ? time < other.time : arrival < other.arrival;
        }

        Ticks time;
        std::uint64_t arrival;
        Alarm* timer;
    };

    void settle(std::size_t hole, const Entry& entry) noexcept {
        sift(entries_, hole, entry, [this](std::size_t position, const Entry& moved) {
            entries_[position] = moved;
            moved.timer->position_ = position;
        });
    }

    std::vector<Entry> entries_;
    std::uint64_t arrivals_ = 0;
};

}  // namespace threadpool::detail
