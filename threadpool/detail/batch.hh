#pragma once

#include <cstddef>
#include <exception>
#include <memory>
#include <utility>
#include <vector>

#include "parcel.hh"

namespace threadpool::detail {

// The parcels of one bulk call, packed before any lock is taken. The FIFO carries the whole batch
// as one record, which is what makes the call all or none. Destroys the parcels still in it.
class Batch {
public:
    // Calls `pack(batch, std::move(*item))` for each item. Null if out of memory; then, too, every
    // item has been moved from and destroyed as a T.
    template <typename T, typename Iterator, typename Pack>
    static std::unique_ptr<Batch> of(Iterator item, std::size_t count, Pack pack) {
        std::unique_ptr<Batch> batch = with_room_for(count);
        for (std::size_t i = 0; i < count; ++i) {
            if (i != 0) ++item;
            auto&& source = *item;
            // NOLINTBEGIN(bugprone-use-after-move,bugprone-move-forwarding-reference)
            if (batch && pack(*batch, std::move(source))) continue;
            batch.reset();
            [[maybe_unused]] const T consumed(std::move(source));
            // NOLINTEND(bugprone-use-after-move,bugprone-move-forwarding-reference)
        }
        return batch;
    }

    Batch() = default;
    Batch(const Batch&) = delete;
    Batch& operator=(const Batch&) = delete;
    ~Batch() {
        while (size() != 0) pop().destroy();
    }

    std::size_t size() const noexcept { return parcels_.size() - next_; }
    Parcel* data() noexcept { return parcels_.data() + next_; }
    void push(const Parcel& parcel) noexcept { parcels_.push_back(parcel); }
    Parcel& pop() noexcept { return parcels_[next_++]; }
    void forget() noexcept { next_ = parcels_.size(); }

private:
    static std::unique_ptr<Batch> with_room_for(std::size_t count) noexcept {
        try {
            auto batch = std::make_unique<Batch>();
            batch->parcels_.reserve(count);
            return batch;
        } catch (const std::exception&) {
            return nullptr;
        }
    }

    std::vector<Parcel> parcels_;
    std::size_t next_ = 0;
};

// A load is what one call submits: a Parcel, or a std::unique_ptr<Batch>.
inline std::size_t load_size(const Parcel& /*parcel*/) noexcept {
    return 1;
}
inline std::size_t load_size(const std::unique_ptr<Batch>& batch) noexcept {
    return batch->size();
}
inline Parcel* load_data(Parcel& parcel) noexcept {
    return &parcel;
}
inline Parcel* load_data(const std::unique_ptr<Batch>& batch) noexcept {
    return batch->data();
}

}  // namespace threadpool::detail
