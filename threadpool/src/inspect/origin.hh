// Where a task comes from.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "../../task_info.hh"
#include "label_text.hh"

namespace threadpool::detail {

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
    std::shared_ptr<const LabelText> label_share;  // Only if it is kept for later.
};

}  // namespace threadpool::detail
