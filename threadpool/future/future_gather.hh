// What is behind when_all() and when_any().
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "future_state.hh"
#include "traceable.hh"

namespace threadpool::detail {

// Completes a state when all of some others are ready, or the first of them.
class Gather : public Traceable, private Continuation {
public:
    enum class Mode : std::uint8_t { all, any };

    // Call it for each input, with its consumer's reference, and then start().
    void set_input(std::size_t index, FutureState& source) noexcept {
        inputs_[index].source = &source;
    }
    void start() noexcept;

    std::size_t size() const noexcept { return inputs_.size(); }

    // Moves a ready input's value out, or throws its exception.
    template <typename T>
    Stored<T>&& take(std::size_t index) const {
        auto& input = *static_cast<State<T>*>(inputs_[index].source);
        if (input.error) std::rethrow_exception(std::exchange(input.error, nullptr));
        return std::move(*input.value);
    }

protected:
    Gather(Mode mode, std::size_t count)
        : Traceable(mode == Mode::all ? Needs::all : Needs::any),
          mode_(mode),
          inputs_(count),
          pending_(count + 1) {}

private:
    struct Input final : Continuation {
        Continuation* resume() noexcept override;

        Gather* owner = nullptr;
        FutureState* source = nullptr;  // The gather has its consumer's reference.
    };

    virtual FutureState& state() noexcept = 0;

    // Stores the result. `first` is for Mode::any.
    virtual void collect(std::size_t first) = 0;
    virtual void destroy_collect() noexcept = 0;

    void visit_inputs(Stage stage, FunctionRef<void(FutureState&)> visit) final;
    void on_cancelled() noexcept final;
    void on_abandoned() noexcept final;
    Continuation* on_ready(const Input& input) noexcept;
    FutureState* first_failed(std::size_t first) const noexcept;
    void detach_inputs() noexcept;
    void give_up() noexcept;

    // It returns the gather for the last count, and resume() then concludes that.
    Continuation* count_down() noexcept;
    Continuation* resume() noexcept final;

    const Mode mode_;
    std::vector<Input> inputs_;
    // The inputs, and the threads that are using them.
    Atomic<std::uintptr_t> pending_{0};

    // One more than the index of the first input to be ready, or 0.
    Atomic<std::uintptr_t> first_{0};
};

// `Collect` is `T(const Gather&, size_t first)`.
template <typename T, typename Collect>
class GatherOf final : public State<T>, public Gather {
public:
    GatherOf(Mode mode, std::size_t count, Collect how)
        : Gather(mode, count), collect_(std::move(how)) {}

private:
    FutureState& state() noexcept override { return *this; }
    Traceable* traceable() noexcept override { return this; }
    void collect(std::size_t first) override {
        this->store([this, first]() -> decltype(auto) { return (*collect_)(*this, first); });
    }
    void destroy_collect() noexcept override { collect_.reset(); }

    std::optional<Collect> collect_;
};

}  // namespace threadpool::detail
