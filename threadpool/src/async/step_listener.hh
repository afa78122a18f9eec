#pragma once

#include <memory>
#include <utility>

#include "../../detail/async/future_step.hh"
#include "../stop/stop_state.hh"
#include "request_locks.hh"

namespace threadpool::detail {

// Hears of the stop of a step's token. That stops the step alone, since its source was given to
// some other handle. It lasts as long as the step's state.
class Step::TokenListener final : public StopListener {
public:
    TokenListener(Step& step, std::shared_ptr<StopState> state) noexcept
        : token(std::move(state)), step_(step) {}

    bool pin() noexcept override { return step_.state().retain(), true; }

    void on_stop() noexcept override {
        step_.request(expired, no_visit);
        step_.on_cancelled();
        step_.state().release();
    }

    std::shared_ptr<StopState> token;  // It is null once the step has concluded.
    bool is_listening = true;

private:
    Step& step_;
};

}  // namespace threadpool::detail
