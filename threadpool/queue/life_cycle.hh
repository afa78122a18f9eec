// The phases of a pool, from open to finished.
#pragma once

#include <cassert>
#include <cstdint>

#include "../sync/primitives.hh"

namespace threadpool::detail {

enum class Phase : std::uint8_t {
    open,      // Anyone may submit, and tasks start.
    paused,    // Anyone may submit, and workers start no task.
    ending,    // After end(), only the pool's own tasks may submit.
    ended,     // The pool has drained, and the workers leave.
    finished,  // After finish(), no task starts, and the workers leave.
};

// Where a pool is in its life. This one word is all that its parts know of pausing and stopping.
// Only a resume leads back to an earlier phase.
class LifeCycle {
public:
    Phase phase() const noexcept { return phase_.load(std::memory_order_seq_cst); }

    // Whether threads outside the pool may submit.
    bool is_open() const noexcept { return phase() <= Phase::paused; }

    // Whether workers must leave queued tasks where they are.
    bool is_halted() const noexcept {
        const Phase now = phase();
        return now == Phase::paused || now == Phase::finished;
    }

    // Whether the workers are to leave.
    bool is_over() const noexcept { return phase() >= Phase::ended; }

    bool is_paused() const noexcept { return phase() == Phase::paused; }
    bool is_finished() const noexcept { return phase() == Phase::finished; }

    // Does nothing if the pool is at `next` or beyond. Enter a phase that halts the queue through
    // RunQueue::halt().
    void advance(Phase next) noexcept {
        assert(next != Phase::open);
        for (Phase last = phase(); last < next && !change(last, next);) {
        }
    }

    void resume() noexcept {
        Phase last = Phase::paused;
        change(last, Phase::open);
    }

private:
    bool change(Phase& last, Phase next) noexcept {
        return phase_.compare_exchange_strong(last, next, std::memory_order_seq_cst,
                                              std::memory_order_seq_cst);
    }

    Atomic<Phase> phase_{Phase::open};
};

}  // namespace threadpool::detail
