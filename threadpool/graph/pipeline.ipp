// Runs a pipeline.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <utility>
#include <vector>

#include "../base/require.hh"
#include "../sync/primitives.hh"
#include "pipeline.hh"
#include "shared_jobs.hh"

namespace threadpool::detail {

// Lets a pipeline's items through one stage in order, with no lock and no waiting. An item and its
// turn meet in a cell of a ring, and whichever thread brings the second goes on with the item.
class OrderGate {
public:
    // A stage that keeps no order has a gate that is never set up.
    void set_up(std::size_t in_flight) {
        while (mask_ + 1 < in_flight) mask_ = 2 * mask_ + 1;
        cells_ = std::make_unique<Cell[]>(mask_ + 1);
        cell(0).store(turn(), std::memory_order_relaxed);
    }

    explicit operator bool() const noexcept { return cells_ != nullptr; }

    // Returns false if the item has been left here, for the thread that brings its turn.
    bool enter(PipelineItem& item) noexcept { return meet(item.number, &item) != nullptr; }

    // Returns the next item, if that was left here. It then has its turn.
    PipelineItem* leave(const PipelineItem& item) noexcept {
        return static_cast<PipelineItem*>(meet(item.number + 1, turn()));
    }

private:
    struct Cell {
        Atomic<void*> first{nullptr};
    };

    void* turn() noexcept { return this; }
    Atomic<void*>& cell(std::uint64_t number) noexcept {
        return cells_[static_cast<std::size_t>(number) & mask_].first;
    }

    // The cell's next item cannot be read from the source until this one has passed.
    void* meet(std::uint64_t number, void* own) noexcept {
        void* const other = cell(number).exchange(own, std::memory_order_acq_rel);
        if (other) cell(number).store(nullptr, std::memory_order_relaxed);
        return other;
    }

    std::unique_ptr<Cell[]> cells_;
    std::size_t mask_ = 0;
};

}  // namespace threadpool::detail

// A thread reads an item and carries it through every stage, while it is in that thread's cache.
// Then it reads the next into the same place. An item that comes early to an ordered stage is left
// there. The invariant:
//
//     While the source could be read, or an item is ready, a thread is on its way to look.
//
// That thread comes for the pipeline's one job, which is on offer at most once. Whoever makes work
// available and will not do it next calls invite(). A helper clears `is_invited_`, and then looks.
// All of those reads and writes are sequentially consistent, so one of the two sees the other.
//
// An exception ends the pipeline where it would end a plain loop. Items from before the one that
// failed go on to the end, and later ones stay where they are.
namespace threadpool::detail {
namespace {

class Pipeline final : private SharedJobs {
    using Item = PipelineItem;

public:
    Pipeline(const Executor& where, std::size_t in_flight, PipelineStages& stages,
             PackJobHelper pack)
        : SharedJobs(where, pack),
          stages_(stages),
          gates_(stages.count()),
          unmade_(std::min(in_flight, most_in_flight)) {
        for (std::size_t stage = 0; stage < gates_.size(); ++stage) {
            if (stages.is_in_order(stage)) gates_[stage].set_up(unmade_);
        }
    }

    // An item's exception goes before a Cancelled, or it would be lost.
    void run() {
        THREADPOOL_DETAIL_TRY {
            SharedJobs::run(job_);
        }
        THREADPOOL_DETAIL_CATCH(...) {
            const std::exception_ptr other = caught_exception();
            if (!error_) error_ = other;
        }
        if (error_) std::rethrow_exception(error_);
    }

private:
    enum class Source : std::uint8_t { free, busy, closed };

    // It bounds the gates' memory, for a caller that asks for no limit.
    static constexpr std::size_t most_in_flight = 16'384;

    // A pipeline may never end, so its helpers take turns with the pool's other tasks.
    void execute(Job& /*job*/, bool may_give_way) override {
        is_invited_.store(false, std::memory_order_seq_cst);
        const Deadline end =
            may_give_way ? pool()->clock().now() + timing::pipeline_slice : no_deadline;
        Item* spare = nullptr;
        Item* item = nullptr;
        do {
            if (!item) item = take(std::exchange(spare, nullptr));
            if (!item) return;
            item = carry(*item, spare);
            offer_one_left();
            if (!may_give_way) yield();
        } while (!may_give_way || (pool()->clock().now() < end && !should_give_way()));

        if (spare) release(*spare);
        if (item) {
            make_ready(*item);
        } else {
            invite();
        }
    }

    // Runs one step for the item with that number, and is false if that throws.
    template <typename Step>
    bool attempt(std::uint64_t number, const Step& step) {
        THREADPOOL_DETAIL_TRY {
            step();
            return true;
        }
        THREADPOOL_DETAIL_CATCH(...) {
            fail(number, caught_exception());
            return false;
        }
    }

    // The earliest item's exception is the one that a plain loop would have thrown.
    void fail(std::uint64_t number, std::exception_ptr error) noexcept {
        const Lock lock(mutex_);
        if (number >= first_failed_.get()) return;
        first_failed_.set(number);
        std::swap(error, error_);
    }

    bool must_skip_item(std::uint64_t number) noexcept {
        return must_skip() || number > first_failed_.get();
    }

    bool is_winding_down() const noexcept override {
        return source_.load(std::memory_order_relaxed) == Source::closed;
    }

    // Returns the item to go on with, or null. If this one has left the last stage, its place may
    // become `spare`. A thread stays at an ordered stage where items wait, since that sets the
    // pace.
    Item* carry(Item& item, Item*& spare) {
        while (item.stage != gates_.size()) {
            OrderGate& gate = gates_[item.stage];
            if (must_skip_item(item.number)) return nullptr;
            if (gate && !item.has_turn && !gate.enter(item)) return nullptr;
            item.has_turn = false;
            if (!attempt(item.number, [&] { stages_.run(item); })) return nullptr;
            ++item.stage;
            if (Item* const next = gate ? gate.leave(item) : nullptr) {
                next->has_turn = true;
                if (item.stage == gates_.size()) {
                    release(item);
                } else {
                    make_ready(item);
                }
                return next;
            }
        }
        spare = &item;
        return nullptr;
    }

    // Older items go first. It takes `spare` over, which may be null.
    Item* take(Item* spare) {
        Item* const ready = has_ready_.load(std::memory_order_seq_cst) ? take_ready() : nullptr;
        if (!ready) return read(spare);
        if (spare) release(*spare);
        invite();
        return ready;
    }

    // If the source is busy, its holder will look for free places once it has let go.
    Item* read(Item* item) {
        do {
            if (!lock_source()) {
                if (item) release(*item);
                return nullptr;
            }
            if (!item && !attempt(next_number_, [&] { item = take_place(); })) {
                source_.store(Source::closed, std::memory_order_relaxed);
                return nullptr;
            }
            if (item) return fill(*item) ? item : nullptr;
            source_.store(Source::free, std::memory_order_seq_cst);
        } while (freed_.load(std::memory_order_seq_cst));
        return nullptr;
    }

    // The caller holds the source, and this lets it go.
    bool fill(Item& item) {
        bool has_read = false;
        if (!must_skip_item(next_number_))
            attempt(next_number_, [&] { has_read = stages_.read(item); });
        if (!has_read) {
            source_.store(Source::closed, std::memory_order_relaxed);
            return false;
        }
        item.number = next_number_++;
        item.stage = 0;
        const bool has_place = places_ || unmade_ != 0;
        source_.store(Source::free, std::memory_order_seq_cst);
        if (has_place || freed_.load(std::memory_order_seq_cst)) invite();
        return true;
    }

    bool lock_source() noexcept {
        Source seen = Source::free;
        const auto is_decided = [this, &seen] {
            if (seen != Source::free) seen = source_.load(std::memory_order_seq_cst);
            if (seen != Source::free) return seen == Source::closed;
            return source_.compare_exchange_strong(seen, Source::busy, std::memory_order_seq_cst,
                                                   std::memory_order_seq_cst);
        };
        return (is_decided() || spin_until(Clock::now() + timing::source_spin, is_decided)) &&
               seen == Source::free;
    }

    // The caller holds the source. It is null if every place has an item.
    Item* take_place() {
        if (!places_) places_ = freed_.exchange(nullptr, std::memory_order_seq_cst);
        if (places_) return std::exchange(places_, places_->next);
        if (unmade_ == 0) return nullptr;
        --unmade_;
        return &stages_.add_item();
    }

    void release(Item& item) noexcept {
        Item* newest = freed_.load(std::memory_order_relaxed);
        do {
            item.next = newest;
        } while (!freed_.compare_exchange_strong(newest, &item, std::memory_order_seq_cst,
                                                 std::memory_order_relaxed));
        if (source_.load(std::memory_order_seq_cst) == Source::free) invite();
    }

    void make_ready(Item& item) noexcept {
        {
            const Lock lock(mutex_);
            item.next = nullptr;
            if (first_ready_) {
                last_ready_->next = &item;
            } else {
                first_ready_ = &item;
            }
            last_ready_ = &item;
            store_if_changed(has_ready_, true);
        }
        invite();
    }

    Item* take_ready() noexcept {
        const Lock lock(mutex_);
        Item* const item = first_ready_;
        if (item) first_ready_ = item->next;
        store_if_changed(has_ready_, first_ready_ != nullptr);
        return item;
    }

    void invite() noexcept {
        if (!is_invited_.load(std::memory_order_seq_cst) &&
            !is_invited_.exchange(true, std::memory_order_seq_cst)) {
            offer(job_);
        }
    }

    PipelineStages& stages_;
    std::vector<OrderGate> gates_;
    Job job_;
    alignas(false_sharing_range) Atomic<bool> is_invited_{true};
    Atomic<bool> has_ready_{false};

    // These two are written under `mutex_`.
    Relaxed<std::uint64_t> first_failed_{UINT64_MAX};
    std::exception_ptr error_;

    // The source's holder has the next three to itself.
    alignas(false_sharing_range) Atomic<Source> source_{Source::free};
    Item* places_ = nullptr;
    std::size_t unmade_;
    std::uint64_t next_number_ = 0;
    Atomic<Item*> freed_{nullptr};

    // Items that could go on, and that no thread has.
    alignas(false_sharing_range) Mutex mutex_;
    Item* first_ready_ THREADPOOL_GUARDED_BY(mutex_) = nullptr;
    Item* last_ready_ THREADPOOL_GUARDED_BY(mutex_) = nullptr;
};

}  // namespace

void run_pipeline(const Executor& where, std::size_t in_flight, PipelineStages& stages,
                  PackJobHelper pack) {
    require(in_flight != 0, "in_flight must be at least 1");
    Pipeline(where, in_flight, stages, pack).run();
}

}  // namespace threadpool::detail
