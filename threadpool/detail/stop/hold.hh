// Defined in src/stop/pending_set.ipp.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>

namespace threadpool::detail {

class Scheduler;

// Holds a pool back from ending. A copy is one more hold, and a move leaves none behind.
class Hold {
public:
    enum class Kind : std::uint8_t {
        alive,    // end() waits for it.
        tracked,  // So does wait().
        busy,     // end() and join() wait for it, even after finish(). It is for a few steps only.
    };

    Hold() noexcept = default;

    // It holds nothing if `pool` is null or has stopped. An ending pool counts as stopped unless
    // `even_if_ending`. Throws std::bad_alloc.
    static Hold try_take(Scheduler* pool, Kind kind, bool even_if_ending);

    // In any phase, for a pool that has a PendingSet.
    Hold(Scheduler& pool, Kind kind) noexcept;

    Hold(const Hold& other) noexcept;
    Hold(Hold&& other) noexcept = default;
    Hold& operator=(Hold other) noexcept {
        pool_.swap(other.pool_);
        std::swap(kind_, other.kind_);
        return *this;
    }
    ~Hold();

    explicit operator bool() const noexcept { return pool_ != nullptr; }

private:
    std::shared_ptr<Scheduler> pool_;
    Kind kind_ = Kind::alive;
};

}  // namespace threadpool::detail
