// What has gone wrong in a group, and what its waits are to say of that.
#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <utility>

#include "../sync/primitives.hh"
#include "../waiting/unread_error.hh"

namespace threadpool::detail {

// A wait that finds the group cancelled ends the *round*, and the group is as new. Other waits that
// began in that round report it too.
//
// The caller keeps the methods that change it apart. The rest need no lock.
class Outcome {
public:
    using Round = std::uint64_t;

    // Each of these leaves the group cancelled.
    enum Flag : std::uint8_t {
        token_stopped = 1,
        token_cost_task = 2,
        cancel_called = 4,
        failed = 8,
    };

    enum class Result : std::uint8_t {
        complete,
        cancelled,  // The owner asked for it, or no task was lost.
        cut_short,  // A token has cost it a task.
        failed,
    };

    // Both are null for a task that was refused or dropped.
    struct Failure {
        std::exception_ptr error;
        std::shared_ptr<UnreadError> unread;
    };

    struct Report {
        Result result = Result::complete;
        std::exception_ptr error;

        // These are to be destroyed under no lock.
        std::exception_ptr superseded;
        std::shared_ptr<UnreadError> read;
    };

    Round round() const noexcept { return state() & ~flag_bits; }
    bool is_cancelled() const noexcept { return (state() & flag_bits) != 0; }
    // A token can cost the group a task before the group has heard of the stop.
    bool has_heard_of_cancel() const noexcept {
        return has(token_stopped) || has(cancel_called) || has(failed);
    }

    bool is_clean(Round since) const noexcept { return state() == since; }

    // Takes `failure`, unless the round has an exception already. Call record() next.
    void keep_if_first(Failure& failure) noexcept {
        if (!details().failure.error) std::swap(details().failure, failure);
    }

    void record(Flag flag) noexcept { state_.store(state() | flag, std::memory_order_seq_cst); }

    Report reset(Round since) noexcept {
        Report report;
        Details& kept = details();
        const Round next = round() + flag_bits + 1;
        if (has(failed)) {
            if (kept.failure.unread) kept.failure.unread->mark_read();
            report.read = std::move(kept.failure.unread);
            report.superseded = std::move(kept.last_error);
            kept.last_error = std::exchange(kept.failure.error, nullptr);
            kept.after_last_failure = next;
        }
        if (has(token_cost_task) && !has(cancel_called)) kept.after_last_loss = next;
        if (is_cancelled()) state_.store(next, std::memory_order_seq_cst);
        report.result = result_since(since, kept);
        if (report.result == Result::failed) report.error = kept.last_error;
        return report;
    }

private:
    static constexpr std::uint64_t flag_bits = 2 * failed - 1;

    struct Details {
        Failure failure;
        std::exception_ptr last_error;
        Round after_last_failure;
        Round after_last_loss;
    };

    // Most groups meet no trouble, and do not pay to make and destroy these.
    Details& details() noexcept {
        if (!details_) details_ = Details{};
        return *details_;
    }

    std::uint64_t state() const noexcept { return state_.load(std::memory_order_seq_cst); }
    bool has(Flag flag) const noexcept { return (state() & flag) != 0; }

    Result result_since(Round since, const Details& kept) const noexcept {
        if (round() == since) return Result::complete;
        if (kept.after_last_failure > since) return Result::failed;
        return kept.after_last_loss > since ? Result::cut_short : Result::cancelled;
    }

    Atomic<std::uint64_t> state_{0};  // The round, plus its flags.
    std::optional<Details> details_;
};

}  // namespace threadpool::detail
