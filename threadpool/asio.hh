/// @file
/// Makes a pool an executor for Asio: Boost 1.74 or standalone 1.18, or later. See
/// docs/asio.md.
///
/// The two cannot always be included together, so this includes neither. It knows their types by
/// their members.
#pragma once

#include <any>
#include <cstddef>
#include <type_traits>
#include <utility>

#include "../threadpool.hh"
#include "asio/asio_parts.hh"

namespace threadpool {

/// An executor for asio::post, make_strand, bind_executor and co_spawn. It never waits: it
/// goes over a queue's bound, and a pool that has stopped destroys the handler.
///
/// It behaves as asio::thread_pool's does. A work guard or pending I/O holds the pool's wait() and
/// end() back, handlers are accepted until the pool has ended, and dispatch() on one of its workers
/// runs the handler at once.
class AsioExecutor {
public:
    /// Makes an executor that submits Asio's handlers to `where`.
    explicit AsioExecutor(const Executor& where) noexcept : where_(where) {}

    /// Two are equal if they submit to the same place, with the same blocking property.
    friend bool operator==(const AsioExecutor& one, const AsioExecutor& other) noexcept {
        return one.where_ == other.where_ && one.may_block_ == other.may_block_;
    }

    /// Returns the opposite of operator==.
    friend bool operator!=(const AsioExecutor& one, const AsioExecutor& other) noexcept {
        return !(one == other);
    }

    /// Returns whether the calling thread is one of the pool's workers. On a limit, it must be in a
    /// task of that limit.
    bool running_in_this_thread() const noexcept { return detail::is_running_on(where_); }

    /// Throws std::bad_alloc, or what a handler throws that it has run at once.
    template <typename Function, typename = detail::CarriedContext>
    void execute(Function&& function) const {
        detail::check_result_of<std::decay_t<Function>>();
        if (may_block_ && running_in_this_thread() && !where_.finished() &&
            !scheduler_of(where_).is_stopped()) {
            std::decay_t<Function> handler(std::forward<Function>(function));
            if (!detail::is_null(handler)) handler();
            return;
        }
        detail::post_handler(where_, std::forward<Function>(function));
    }

    // The rest are for Asio's properties.

    /// Answers Asio's execution::context query.
    template <typename Property,
              std::enable_if_t<std::is_same_v<detail::QueryResult<Property>, std::any>, int> = 0>
    detail::AsioContext query(Property /*context*/) const noexcept {
        return {where_};
    }

    /// Answers Asio's execution::occupancy query.
    template <typename Property,
              std::enable_if_t<std::is_same_v<detail::QueryResult<Property>, std::size_t>, int> = 0>
    std::size_t query(Property /*occupancy*/) const noexcept {
        return where_.max_threads();
    }

    /// Answers Asio's execution::blocking.
    template <typename Property, typename Blocking = detail::IfBlocking<Property>, char = 0>
    Blocking query(Property /*blocking*/) const noexcept {
        return may_block_ ? Blocking(typename Blocking::possibly_t())
                          : Blocking(typename Blocking::never_t());
    }

    /// Answers Asio's execution::outstanding_work.
    template <typename Property, typename Work = detail::IfWork<Property>, long = 0>
    Work query(Property /*outstanding_work*/) const noexcept {
        return work_ ? Work(typename Work::tracked_t()) : Work(typename Work::untracked_t());
    }

    /// Returns a copy with that blocking property.
    template <typename Property, typename Blocking = detail::IfBlocking<Property>,
              std::enable_if_t<std::is_same_v<Property, typename Blocking::never_t> ||
                                   std::is_same_v<Property, typename Blocking::possibly_t>,
                               int> = 0>
    AsioExecutor require(Property /*blocking*/) const noexcept {
        AsioExecutor changed = *this;
        changed.may_block_ = std::is_same_v<Property, typename Blocking::possibly_t>;
        return changed;
    }

    /// Returns a copy that is tracked or untracked. It must not take Asio's prefer_only of those,
    /// which
    /// has the same members. Asio then unwraps that, and calls this again.
    template <typename Property, typename Work = detail::IfWork<Property>,
              std::enable_if_t<std::is_same_v<Property, typename Work::tracked_t> ||
                                   std::is_same_v<Property, typename Work::untracked_t>,
                               long> = 0>
    AsioExecutor require(Property /*outstanding_work*/) const {
        AsioExecutor changed(where_);
        changed.may_block_ = may_block_;
        if (std::is_same_v<Property, typename Work::tracked_t>)
            changed.work_ = detail::track_work(where_);
        return changed;
    }

private:
    Executor where_;
    detail::KeepAlive work_;
    bool may_block_ = true;
};

}  // namespace threadpool
