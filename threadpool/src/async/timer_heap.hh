#pragma once

#include <cassert>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "../../detail/async/alarm.hh"
#include "../queue/sift.hh"
#include "../sync/mutex.hh"

namespace threadpool::detail {

inline constexpr Ticks never = INT64_MAX;

// Alarms of one clock, earliest first and equals in the order added. Each knows its position, so it
// can leave from the middle.
class TimerHeap {
public:
    // It is `never` if there is none. It takes no lock.
    Ticks first_time() const noexcept { return first_time_.load(std::memory_order_seq_cst); }

    // Returns true if the alarm is now the first. Throws std::bad_alloc, and then nothing has
    // changed.
    bool push(Alarm& alarm, Ticks time) {
        const Lock lock(mutex_);
        entries_.emplace_back();
        settle(entries_.size() - 1, {time, arrivals_++, &alarm});
        return alarm.position_ == 0;
    }

    // The rest need no memory. These two are false if the alarm is not here.

    bool move(Alarm& alarm, Ticks time) noexcept {
        const Lock lock(mutex_);
        if (alarm.position_ == Alarm::nowhere) return false;
        settle(alarm.position_, {time, entries_[alarm.position_].arrival, &alarm});
        return true;
    }

    bool remove(Alarm& alarm) noexcept {
        const Lock lock(mutex_);
        if (alarm.position_ == Alarm::nowhere) return false;
        erase(alarm);
        return true;
    }

    // Returns the first alarm, pinned, if it is due by `now`. Otherwise it is null. With `never`
    // for the time, it takes any alarm, and takes a repeating one out for good.
    Alarm* pop(Ticks now) noexcept {
        const Lock lock(mutex_);
        while (!entries_.empty() && entries_.front().time <= now) {
            Alarm& alarm = *entries_.front().alarm;
            const bool stays = alarm.kind_ == Alarm::Kind::repeating && now != never;
            stays ? settle(0, {never, entries_.front().arrival, &alarm}) : erase(alarm);
            if (alarm.try_pin()) return &alarm;
        }
        return nullptr;
    }

private:
    struct Entry {
        bool operator<(const Entry& other) const noexcept {
            return time != other.time ? time < other.time : arrival < other.arrival;
        }

        Ticks time;
        std::uint64_t arrival;
        Alarm* alarm;
    };

    void erase(Alarm& alarm) noexcept THREADPOOL_REQUIRES(mutex_) {
        assert(entries_[alarm.position_].alarm == &alarm);
        const Entry last = entries_.back();
        entries_.pop_back();
        if (last.alarm != &alarm) settle(alarm.position_, last);
        alarm.position_ = Alarm::nowhere;
        if (entries_.empty()) store_if_changed(first_time_, never);
        if (entries_.capacity() > 256 && entries_.size() < entries_.capacity() / 4) {
            entries_.shrink_to_fit();  // If there is no memory this does nothing.
        }
    }

    void settle(std::size_t hole, const Entry& entry) noexcept THREADPOOL_REQUIRES(mutex_) {
        Entry* const all = entries_.data();
        sift(entries_, hole, entry, [all](std::size_t position, const Entry& moved) {
            all[position] = moved;
            moved.alarm->position_ = position;
        });
        store_if_changed(first_time_, all->time);
    }

    Mutex mutex_;
    Atomic<Ticks> first_time_{never};
    std::vector<Entry> entries_ THREADPOOL_GUARDED_BY(mutex_);
    std::uint64_t arrivals_ THREADPOOL_GUARDED_BY(mutex_) = 0;
};

}  // namespace threadpool::detail
