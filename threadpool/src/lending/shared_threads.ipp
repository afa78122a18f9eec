// The door of SharedThreads.

#include <cstddef>
#include <memory>
#include <utility>

#include "../../shared_threads.hh"
#include "../os/require.hh"
#include "lender.hh"

namespace threadpool {

SharedThreads::SharedThreads(std::size_t max_threads, std::size_t max_free_threads,
                             std::size_t stack_size) {
    detail::check_max_threads(max_threads);
    detail::os::check_stack_size(stack_size);
    lender_ = std::make_shared<detail::Lender>(max_threads, max_free_threads, stack_size,
                                               detail::ThreadSettings(Options{1}));
}

SharedThreads::~SharedThreads() {
    detail::Lender::close(std::move(lender_));
}

SharedThreads& SharedThreads::global() {
    static auto* const shared = new SharedThreads(10'000, 1'000);
    return *shared;
}

void SharedThreads::set_max_threads(std::size_t count) {
    detail::check_max_threads(count);
    detail::Lender::of(*this)->set_max_threads(count);
}

void SharedThreads::set_max_free_threads(std::size_t count) {
    detail::Lender::of(*this)->set_max_free(count);
}

std::size_t SharedThreads::max_threads() const {
    return detail::Lender::of(*this)->max_threads();
}

std::size_t SharedThreads::max_free_threads() const {
    return detail::Lender::of(*this)->max_free();
}

Stats SharedThreads::stats() const {
    return detail::Lender::of(*this)->stats();
}

}  // namespace threadpool
