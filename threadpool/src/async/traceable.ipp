#include <cstdint>

#include "../waiting/shared_word.hh"
#include "request_locks.hh"
#include "tracer.hh"

namespace threadpool::detail {

Traceable::Stage Traceable::Progress::stage() const noexcept {
    const std::uintptr_t stages = bits % cancelled;
    return stages == 0 ? waiting : static_cast<Stage>(1U << highest_bit(stages));
}

Traceable::Progress Traceable::progress() const noexcept {
    return {progress_->load(std::memory_order_seq_cst)};
}

void Traceable::request(Request request, FunctionRef<void(FutureState&)> visit) noexcept {
    const Lock lock(RequestLocks::of(*this));
    const Stage found = Progress{progress_->fetch_or(request, std::memory_order_seq_cst)}.stage();
    if (found != concluded) visit_inputs(found, visit);
}

const void* Traceable::tracer() const noexcept {
    return as_pointer<const void>(tracer_->load(std::memory_order_seq_cst));
}

}  // namespace threadpool::detail
