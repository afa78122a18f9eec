#pragma once

#include <array>
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>

#include "../sync/padding.hh"
#include "../sync/primitives.hh"
#include "load.hh"

namespace threadpool::detail {

// A FIFO's storage: parcels and batches as records in a UnitStream. One writer and one reader at a
// time. It does not know how many it holds; the Fifo does.
//
// No record crosses a block, so only its first unit can fail to be written and a failed write
// leaves nothing behind. The reader copies the current block into a ready buffer in bulk.
class Lane {
public:
    // Null if out of memory.
    static std::unique_ptr<Lane> open() noexcept {
        std::unique_ptr<Lane> lane(new (std::nothrow) Lane);
        return lane && lane->stream_.valid() ? std::move(lane) : nullptr;
    }

    // Both are false if out of memory, and then the load is still the caller's.
    [[gnu::always_inline]] bool write(const QueuedTask& parcel) noexcept {
        const std::size_t units = units_per_task;
        if (written_ + units > units_per_block) skip_rest_of_block();
        std::array<Unit, units_per_task> parts{};
        std::memcpy(parts.data(), &parcel, sizeof(parcel));
        if (!stream_.write(parts[0])) return false;
        for (std::size_t i = 1; i < units; ++i) stream_.write(parts[i]);
        written_ = (written_ + units) % units_per_block;
        return true;
    }

    bool write(TaskBlock& batch) noexcept {
        if (!stream_.write({batch_mark, reinterpret_cast<std::uintptr_t>(&batch)})) {
            return false;
        }
        written_ = (written_ + 1) % units_per_block;
        return true;
    }

    // Must be called between learning of records and reading them.
    void fetch() noexcept {
        if (filled_ == units_per_block) return;
        filled_ += stream_.read(&ready_[filled_], units_per_block - filled_);
    }

    // The reader's place in its block, from 0. The caller keeps it, beside the lock that it has
    // already fetched from the last reader's cache.
    using Cursor = std::uint32_t;

    // There must be a parcel to read.
    [[gnu::always_inline]] void read(Cursor& cursor, QueuedTask& parcel) noexcept {
        if (!batch_) {
            if (cursor == units_per_block || ready_[cursor].low == skip_mark) {
                start_next_block();
                cursor = 0;
            }
            assert(cursor < filled_);
            if (ready_[cursor].low != batch_mark) {
                std::memcpy(static_cast<void*>(&parcel), &ready_[cursor], sizeof(parcel));
                cursor += static_cast<Cursor>(units_per_task);
                return;
            }
            const auto address = static_cast<std::uintptr_t>(ready_[cursor++].high);
            batch_.reset(
                reinterpret_cast<TaskBlock*>(address));  // NOLINT(performance-no-int-to-ptr)
        }
        parcel = *batch_->begin();
        batch_->pop();
        if (batch_->size() == 0) batch_.reset();
    }

    // moodycamel never frees a block, so a Lane that has held a backlog is replaced once empty.
    bool has_grown_large() const noexcept { return grown_large_; }

private:
    static constexpr std::uint64_t skip_mark = 0;
    static constexpr std::uint64_t batch_mark = 1;
    static constexpr std::size_t large_units = std::size_t{1024} * 1024 / sizeof(Unit);

    [[gnu::noinline]] void skip_rest_of_block() noexcept {
        for (; written_ < units_per_block; ++written_) stream_.write({skip_mark, 0});
        written_ = 0;
    }

    [[gnu::noinline]] void start_next_block() noexcept {
        grown_large_ = grown_large_ || stream_.size_approx() > large_units;
        filled_ = 0;
        fetch();
    }

    std::size_t written_ = 0;  // The writer's place in its block.
    [[maybe_unused]] Padding after_writer_{};
    UnitStream stream_;
    [[maybe_unused]] Padding before_reader_{};
    std::size_t filled_ = 0;
    std::unique_ptr<TaskBlock, void (*)(TaskBlock*)> batch_{
        nullptr, TaskBlock::destroy};  // The batch being read, if any.
    bool grown_large_ = false;
    std::array<Unit, units_per_block + units_per_task> ready_{};  // QueuedTask::load reads ahead.
};

}  // namespace threadpool::detail
