// Where a task comes from.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "../../task_info.hh"
#include "../os/call_stack.hh"
#include "label_text.hh"

namespace threadpool::detail {

// The call stacks of the submissions that led to a task, newest first. It shares its parent's
// stacks and not its parent, so a chain of any length keeps only the last few.
class Ancestry {
public:
    // With the calling thread's stack.
    explicit Ancestry(const Ancestry* parent) {
        const auto own = std::make_shared<Frames>();
        own->count = os::capture_call_stack(own->addresses.data(), own->addresses.size());
        stacks_[0] = own;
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
    struct Frames {
        std::array<const void*, 32> addresses;
        std::size_t count;
    };

    std::array<std::shared_ptr<const Frames>, 16> stacks_;
};

struct Origin {
    const LabelText* label = nullptr;
    std::uint64_t parent = 0;
    std::shared_ptr<const Ancestry> ancestry;
    std::shared_ptr<const LabelText> label_share;  // Only if it is kept for later.
};

}  // namespace threadpool::detail
