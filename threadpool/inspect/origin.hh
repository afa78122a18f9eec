// Where a task comes from: its label, its submitter and its call stack.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cassert>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../sync/primitives.hh"
#include "../task_info.hh"

namespace threadpool::detail {

class LabelText : public std::enable_shared_from_this<LabelText> {
public:
    LabelText(std::string_view text, const char* in_file, int at_line)
        : name(text), file(in_file ? in_file : ""), line(at_line) {}

    // Empty for null.
    static std::string_view name_of(const LabelText* label) noexcept {
        return label ? std::string_view(label->name) : std::string_view();
    }

    const std::string name;
    const char* const file;
    const int line;

private:
    friend class LabelStack;

    std::atomic<bool> has_ended_{false};

    // While it is on a stack, and for that stack's thread.
    std::shared_ptr<LabelText> self_;
    LabelText* outer_ = nullptr;
    std::size_t height_ = 0;        // It is at least the number of labels below this one.
    std::size_t sweep_height_ = 0;  // A push at that height first removes those that have ended.
};

// A thread's labels. One in a coroutine may end out of turn, and on another thread. So the stack
// shares each, and passes over those that have ended.
class LabelStack {
public:
    // Returns null if there is none.
    const LabelText* top() noexcept {
        while (top_ && top_->has_ended_.load(std::memory_order_relaxed)) unlink(top_);
        return top_;
    }

    void push(const std::shared_ptr<LabelText>& label) noexcept {
        if (top_ && top_->height_ >= top_->sweep_height_) sweep();
        label->height_ = top_ ? top_->height_ + 1 : 0;
        label->sweep_height_ = top_ ? top_->sweep_height_ : 0;
        label->self_ = label;
        label->outer_ = std::exchange(top_, label.get());
    }

    void end(LabelText& label) noexcept {
        label.has_ended_.store(true, std::memory_order_relaxed);
        top();
    }

    void clear() noexcept {
        while (top_) unlink(top_);
    }

private:
    // The stack must double before the next sweep, so that pushes take constant time on average.
    void sweep() noexcept {
        std::size_t kept = 0;
        for (LabelText** link = &top_; *link;) {
            if ((*link)->has_ended_.load(std::memory_order_relaxed)) {
                unlink(*link);
            } else {
                link = &(*link)->outer_;
                ++kept;
            }
        }
        std::size_t height = kept;
        for (LabelText* label = top_; label; label = label->outer_) {
            label->height_ = --height;
            label->sweep_height_ = 2 * kept;
        }
    }

    static void unlink(LabelText*& link) noexcept {
        const std::shared_ptr<LabelText> last_reference = std::move(link->self_);
        link = link->outer_;
    }

    LabelText* top_ = nullptr;
};

// Keeps the labels of a batch of tasks alive. It takes one reference to each, and not one for each
// task, since many threads would meet at that count.
template <std::size_t most>
class LabelReferences {
public:
    // Null is ignored.
    void keep(const LabelText* label) noexcept {
        if (!label) return;
        for (std::size_t i = count_; i-- != 0;) {
            if (references_[i].get() == label) return;
        }
        assert(count_ < most);
        references_[count_++] = label->shared_from_this();
    }

    const std::shared_ptr<const LabelText>* begin() const noexcept { return references_.data(); }
    const std::shared_ptr<const LabelText>* end() const noexcept { return begin() + count_; }

    void clear() noexcept {
        while (count_ != 0) references_[--count_].reset();
    }

private:
    std::size_t count_ = 0;
    std::array<std::shared_ptr<const LabelText>, most> references_;
};

// The call stacks of the submissions that led to a task, newest first. It shares its parent's
// stacks and not its parent, so a chain of any length keeps only the last few.
class Ancestry {
public:
    struct Frames {
        std::array<const void*, 32> addresses;
        std::size_t count;
    };

    Ancestry(const Frames& own, const Ancestry* parent) {
        stacks_[0] = std::make_shared<Frames>(own);
        if (parent) std::copy(parent->stacks_.begin(), parent->stacks_.end() - 1, &stacks_[1]);
    }

    std::vector<CallStack> stacks() const {
        std::vector<CallStack> all;
        for (const auto& stack : stacks_) {
            if (stack)
                all.emplace_back(stack->addresses.data(), stack->addresses.data() + stack->count);
        }
        return all;
    }

private:
    std::array<std::shared_ptr<const Frames>, 16> stacks_;
};

struct Origin {
    const LabelText* label = nullptr;
    std::uint64_t parent = 0;
    std::shared_ptr<const Ancestry> ancestry;
    std::shared_ptr<const LabelText> label_reference;  // Only if it is kept for later.
};

struct TaskRecord;

// What the calling thread's submissions inherit.
struct Submitter {
    static Submitter& current() noexcept { return per_thread<Submitter>(); }

    const TaskRecord* task = nullptr;  // The innermost that it is running.
    LabelStack labels;                 // Those made inside that task.
};

// The calling thread's time that has gone to watched tasks which have ended, or to sleeps. A task's
// own time is what passes beyond that, so none is counted twice.
struct SpentTime {
    static SpentTime& current() noexcept { return per_thread<SpentTime>(); }

    std::chrono::nanoseconds wall{};
    std::chrono::nanoseconds cpu{};
};

}  // namespace threadpool::detail
