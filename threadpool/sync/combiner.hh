// A lock whose holder does the other threads' work for them, so that the data stays in one cache.
// The idea is Hendler, Incze, Shavit and Tzafrir's flat combining. The words of toggles are from
// Fatourou and Kallimanis.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "../base/compiler.hh"
#include "../base/utility.hh"
#include "mutex.hh"
#include "per_cpu.hh"

namespace threadpool::detail {

// It travels apart from its request, so that the holder can answer a pop without reading that.
enum class Operation : std::uint8_t { push, pop };

// A thread that finds the lock taken leaves its request in a row, and flips that row's bit in its
// operation's word. The holder applies the requests whose bits have changed, which is a *round*,
// and then flips their bits in `answered_`. A thread that gets no answer takes the lock itself, so
// no request depends on the holder's staying.
template <typename Request>
class Combiner {
public:
    // Returns once some thread's server has had `apply(operation, request)` called, and then
    // `end_round()`, under the lock.
    template <typename Server>
    void run(Operation operation, Request& request, Server& server) noexcept THREADPOOL_UNCHECKED {
        if (is_busy() || !mutex_.try_lock()) return contend(operation, request, server);
        combine(operation, &request, server);
    }

    // A hint that run() would have to wait.
    bool is_busy() const noexcept { return is_busy_.load(std::memory_order_relaxed); }

    // For work that is too rare to be a request.
    Mutex& mutex() noexcept { return mutex_; }

private:
    using Bits = std::uint64_t;

    static constexpr std::size_t most_rows = 64;

    // The holder's own work waits for about this many of the others' requests, at most. A new
    // holder must fetch the data afresh, so the longer stretch goes to one that no caller is
    // waiting for.
    static constexpr std::size_t most_after_push = tuned(64);
    static constexpr std::size_t most_after_pop = tuned(512);

    struct Row {
        Request request{};
        Bits answer = 0;  // The row's bit in `answered_`, once its last request is answered.
        Atomic<bool> is_taken{false};
    };

    struct LastContention {
        std::size_t row = SIZE_MAX;  // Each thread goes back to the row that it had.
        Clock::time_point end;
    };

    template <typename Server>
    THREADPOOL_DETAIL_NOINLINE void contend(Operation operation, Request& request,
                                            Server& server) noexcept THREADPOOL_UNCHECKED {
        const Clock::time_point start = Clock::now();
        Clock::time_point& last_end = per_thread<LastContention>().end;
        if (operation == Operation::pop && start - last_end < timing::short_task &&
            lock_after_pause()) {
            combine(operation, &request, server);
        } else if (const std::size_t index = take_row(); index == rows_.size()) {
            mutex_.lock();
            combine(operation, &request, server);
        } else {
            Row& row = rows_[index];
            row.request = request;
            if (!ask(operation, row, Bits{1} << index, start)) combine(operation, nullptr, server);
            request = row.request;
            row.is_taken.store(false, std::memory_order_release);
        }
        last_end = Clock::now();
        per_thread<LockWait>().uncounted += last_end - start;
    }

    // A round of one request saves nothing. So one consumer of very short tasks steps back, and the
    // holder makes many calls with its cache lines warm. A producer that did so would only leave
    // the consumers with nothing. Returns true if the caller has the lock.
    bool lock_after_pause() noexcept THREADPOOL_UNCHECKED {
        if (has_pauser_.get()) return false;
        has_pauser_.set(true);
        spin_for(timing::lone_contender);
        has_pauser_.set(false);
        return !is_busy() && mutex_.try_lock();
    }

    // Returns the number of rows if all are taken.
    std::size_t take_row() noexcept {
        std::size_t& index = per_thread<LastContention>().row;
        if (index == SIZE_MAX) index = static_cast<std::size_t>(current_cpu());
        for (std::size_t step = 0; step < rows_.size(); ++step, ++index) {
            if (index >= rows_.size()) index %= rows_.size();
            if (!rows_[index].is_taken.exchange(true, std::memory_order_acquire)) return index;
        }
        return rows_.size();
    }

    // Returns true if the request has been answered. Otherwise the caller has the lock.
    bool ask(Operation operation, Row& row, Bits bit,
             Clock::time_point start) noexcept THREADPOOL_UNCHECKED {
        row.answer ^= bit;
        const Bits answer = row.answer;
        Atomic<Bits>& asked = operation == Operation::push ? pushes_ : pops_;
        asked.fetch_xor(bit, std::memory_order_release);
        bool is_answered = false;
        const bool is_over = spin_until(start + timing::for_combiner, [&]() THREADPOOL_UNCHECKED {
            is_answered = (answered_.load(std::memory_order_acquire) & bit) == answer;
            return is_answered || (!is_busy() && mutex_.try_lock());
        });
        if (!is_over) mutex_.lock();
        return is_answered;
    }

    // The caller has the lock, and this releases it.
    template <typename Server>
    void combine(Operation operation, Request* own, Server& server) noexcept THREADPOOL_UNCHECKED {
        is_busy_.store(true, std::memory_order_relaxed);
        if (own) server.apply(operation, *own);
        const std::size_t most = operation == Operation::push ? most_after_push : most_after_pop;
        for (std::size_t count = 0; count < most; own = nullptr) {
            const std::size_t before = count;
            count += apply_new(Operation::push, pushes_, pushes_done_, server);
            count += apply_new(Operation::pop, pops_, pops_done_, server);
            if (own || count != before) server.end_round();
            if (count == before) break;
            answered_.store(pushes_done_ ^ pops_done_, std::memory_order_release);
        }
        is_busy_.store(false, std::memory_order_relaxed);
        mutex_.unlock();
    }

    // Returns how many requests it has applied.
    template <typename Server>
    std::size_t apply_new(Operation operation, const Atomic<Bits>& asked, Bits& done,
                          Server& server) noexcept {
        std::size_t count = 0;
        Bits open = asked.load(std::memory_order_acquire) ^ done;
        if (open != 0) done ^= open;
        for (; open != 0; open &= open - 1) {
            server.apply(operation, rows_[lowest_bit(open)].request);
            ++count;
        }
        return count;
    }

    PerCpu<Row> rows_{std::min(2 * cpu_count(), most_rows)};
    alignas(false_sharing_range) Mutex mutex_;
    alignas(64) Bits pushes_done_ = 0;
    Bits pops_done_ = 0;
    alignas(false_sharing_range) Atomic<Bits> pushes_{0};
    Atomic<Bits> pops_{0};
    alignas(false_sharing_range) Atomic<Bits> answered_{0};
    Atomic<bool> is_busy_{false};
    alignas(false_sharing_range) Relaxed<bool> has_pauser_;
};

}  // namespace threadpool::detail
