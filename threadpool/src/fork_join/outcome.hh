#pragma once

#include <cstdint>
#include <exception>
#include <utility>

#include "../sync/primitives.hh"

namespace threadpool::detail {

// Whether a group has been cancelled or has failed. A wait that finds either ends the *round*, and
// the group is as new. Other waits that began in that round report it too.
//
// The caller keeps record() and reset() apart. The rest need no lock.
class Outcome {
public:
    using Round = std::uint64_t;

    // Each includes the one before.
    enum Flags : std::uint8_t { clean = 0, cancelled = 1, failed = 3 };

    struct Report {
        Flags flags = clean;
        std::exception_ptr error;
        std::exception_ptr superseded;  // To be destroyed under no lock.
    };

    Round round() const noexcept { return state() & ~flag_bits; }
    bool is_cancelled() const noexcept { return flags() != clean; }
    bool is_clean(Round since) const noexcept { return state() == since; }

    // Keeps the round's first error. True if the round was clean.
    bool record(Flags added, const std::exception_ptr& error) noexcept {
        const Flags before = flags();
        if (before != failed && added == failed) error_ = error;
        state_.store(state() | added, std::memory_order_seq_cst);
        return before == clean;
    }

    Report reset(Round since) noexcept {
        Report report;
        const Round next = round() + flag_bits + 1;
        if (flags() == failed) {
            report.superseded = std::exchange(last_error_, std::exchange(error_, nullptr));
            after_last_failure_ = next;
        }
        if (is_cancelled()) state_.store(next, std::memory_order_seq_cst);
        if (round() != since) report.flags = after_last_failure_ > since ? failed : cancelled;
        if (report.flags == failed) report.error = last_error_;
        return report;
    }

private:
    static constexpr std::uint64_t flag_bits = failed;

    std::uint64_t state() const noexcept { return state_.load(std::memory_order_seq_cst); }
    Flags flags() const noexcept { return static_cast<Flags>(state() & flag_bits); }

    Atomic<std::uint64_t> state_{0};  // The round, plus its flags.
    std::exception_ptr error_;
    std::exception_ptr last_error_;
    Round after_last_failure_ = 0;
};

}  // namespace threadpool::detail
