#pragma once

#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "../../options.hh"
#include "../sync/primitives.hh"

namespace threadpool::detail {

// The user's functions among the Options.
struct Callbacks {
    std::function<void(std::size_t)> on_worker_start;
    std::function<void(std::size_t)> on_worker_stop;
    std::function<void(std::exception_ptr)> on_exception;
};

// What a pool's Options say of its workers. Any thread may read it.
class WorkerConfig {
public:
    // It takes the callbacks out of `options`. Throws std::invalid_argument, naming the option.
    WorkerConfig(const char* name_format, Options& options)
        : format(name_format),
          settings(options),
          stack_size(options.stack_size),
          on_error(options.on_error),
          is_adaptive(options.waiting == Waiting::adaptive),
          owners_share_(take_callbacks(options)),
          callbacks_(owners_share_) {}

    // The pool and its workers own the callbacks, and the scheduler does not, so that destroying
    // that runs no user code. This is null if there are none, or if all those owners have gone.
    std::shared_ptr<const Callbacks> callbacks() const noexcept { return callbacks_.lock(); }

    // The pool's destructor calls it.
    void release_callbacks() noexcept { owners_share_.reset(); }

    const std::string format;
    const ThreadSettings settings;
    const std::size_t stack_size;
    const OnError on_error;
    const bool is_adaptive;

private:
    static std::shared_ptr<const Callbacks> take_callbacks(Options& options) {
        if (!options.on_worker_start && !options.on_worker_stop && !options.on_exception) return {};
        return std::make_shared<Callbacks>(
            Callbacks{std::exchange(options.on_worker_start, nullptr),
                      std::exchange(options.on_worker_stop, nullptr),
                      std::exchange(options.on_exception, nullptr)});
    }

    std::shared_ptr<const Callbacks> owners_share_;
    const std::weak_ptr<const Callbacks> callbacks_;
};

}  // namespace threadpool::detail
