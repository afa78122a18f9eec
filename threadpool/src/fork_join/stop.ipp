#include "../../stop.hh"
#include "stop_state.hh"

namespace threadpool {

bool StopToken::stop_requested() const noexcept {
    return state_ && state_->is_stopped();
}

StopSource::StopSource(const StopToken& parent)
    : token_(detail::StopState::make(state_of(parent))) {}

bool StopSource::request_stop() const noexcept {
    return detail::StopState::stop(state_of(token_));
}

}  // namespace threadpool
