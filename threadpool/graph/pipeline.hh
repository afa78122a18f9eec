// A pipeline's functions and items, behind an interface for graph/pipeline.ipp.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <forward_list>
#include <functional>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>

#include "../base/errors.hh"
#include "../pool/check_task.hh"
#include "job_helper.hh"

namespace threadpool::detail {

// The place of one item. It is used again when that has left the last stage.
struct alignas(128) PipelineItem {
    PipelineItem* next = nullptr;
    std::uint64_t number = 0;  // This many came from the source before it.
    std::size_t stage = 0;     // It is the next to run.
    bool has_turn = false;     // The item before it has left that stage.
};

class PipelineStages {
public:
    // One thread at a time calls these two. The second is false at the source's end.
    virtual PipelineItem& add_item() = 0;
    virtual bool read(PipelineItem& item) = 0;

    virtual void run(PipelineItem& item) = 0;
    virtual bool is_in_order(std::size_t stage) const noexcept = 0;
    virtual std::size_t count() const noexcept = 0;

protected:
    ~PipelineStages() = default;
};

// Throws as parallel_pipeline does.
void run_pipeline(const Executor& where, std::size_t in_flight, PipelineStages& stages,
                  PackJobHelper pack);

template <typename Function>
struct InOrder {
    Function function;
};

template <typename Stage>
inline constexpr bool keeps_order = false;
template <typename Function>
inline constexpr bool keeps_order<InOrder<Function>> = true;

template <typename Stage>
auto& function_of(Stage& stage) noexcept {
    if constexpr (keeps_order<std::remove_const_t<Stage>>) {
        return stage.function;
    } else {
        return stage;
    }
}

template <typename Stage>
using FunctionOf = decltype(detail::function_of(std::declval<Stage&>()));

template <typename Stage, typename Value>
inline constexpr bool takes_value =
    std::disjunction_v<std::is_invocable<FunctionOf<Stage>, Value>,
                       std::is_invocable<FunctionOf<Stage>, Value&>>;

// A stage may move from its item, or change it in place.
template <typename Stage, typename Value>
auto call_stage(Stage& stage, Value& value) {
    if constexpr (std::is_invocable_v<FunctionOf<Stage>, Value>) {
        return std::invoke(detail::function_of(stage), std::move(value));
    } else {
        return std::invoke(detail::function_of(stage), value);
    }
}

template <typename T>
struct Tag {
    using Type = T;
};

// The tag of a variant with what each stage takes, after an empty state. It is of void if a
// static_assert has failed.
template <typename Value, typename... Earlier>
constexpr auto item_type(std::tuple<Earlier...>* /*earlier*/, std::tuple<>* /*stages*/) noexcept {
    if constexpr (check_finished<Value>()) {
        return Tag<std::variant<std::monostate, Earlier...>>();
    } else {
        return Tag<void>();
    }
}

template <typename Value, typename... Earlier, typename Stage, typename... Later>
constexpr auto item_type(std::tuple<Earlier...>* /*earlier*/,
                         std::tuple<Stage&, Later...>* /*stages*/) noexcept {
    if constexpr (std::is_void_v<Value>) {
        static_assert(!std::is_void_v<Value>,
                      "threadpool: only a pipeline's last stage may return nothing");
        return Tag<void>();
    } else if constexpr (!takes_value<Stage, Value>) {
        static_assert(takes_value<Stage, Value>,
                      "threadpool: each stage must take the result of the one before");
        return Tag<void>();
    } else {
        using Result = decltype(detail::call_stage(std::declval<Stage&>(), std::declval<Value&>()));
        return detail::item_type<Result>(static_cast<std::tuple<Earlier..., Value>*>(nullptr),
                                         static_cast<std::tuple<Later...>*>(nullptr));
    }
}

template <typename Source, typename Result = std::decay_t<std::invoke_result_t<Source&>>>
auto source_item(int /*preferred*/)
    -> std::enable_if_t<std::is_same_v<Result, std::optional<typename Result::value_type>>,
                        Tag<std::remove_const_t<typename Result::value_type>>>;
template <typename Source>
Tag<void> source_item(...);

template <typename Value, typename Source, typename... Stages>
class TypedStages final : public PipelineStages {
public:
    explicit TypedStages(Source& source, Stages&... stages) noexcept
        : source_(source), stages_(stages...) {}

    PipelineItem& add_item() override { return items_.emplace_front(); }

    bool read(PipelineItem& item) override {
        auto&& next = source_();
        if constexpr (sizeof...(Stages) != 0) {
            if (next) value_of(item).template emplace<1>(*std::forward<decltype(next)>(next));
        }
        return next.has_value();
    }

    void run(PipelineItem& item) override { run(item, std::index_sequence_for<Stages...>()); }

    bool is_in_order(std::size_t stage) const noexcept override {
        return std::array<bool, sizeof...(Stages) + 1>{
            keeps_order<std::remove_const_t<Stages>>...}[stage];
    }

    std::size_t count() const noexcept override { return sizeof...(Stages); }

private:
    struct Item : PipelineItem {
        Value value;
    };

    static Value& value_of(PipelineItem& item) noexcept { return static_cast<Item&>(item).value; }

    template <std::size_t... stages>
    void run([[maybe_unused]] PipelineItem& item, std::index_sequence<stages...> /*all*/) {
        (run_if_next<stages>(item), ...);
    }

    template <std::size_t stage>
    void run_if_next(PipelineItem& item) {
        if (item.stage == stage) run<stage>(value_of(item));
    }

    template <std::size_t stage>
    void run(Value& value) {
        auto& input = *std::get_if<stage + 1>(&value);
        if constexpr (stage + 1 == sizeof...(Stages)) {
            static_cast<void>(detail::call_stage(std::get<stage>(stages_), input));
            value.template emplace<0>();
        } else {
            value.template emplace<stage + 2>(detail::call_stage(std::get<stage>(stages_), input));
        }
    }

    Source& source_;
    const std::tuple<Stages&...> stages_;
    std::forward_list<Item> items_;
};

template <typename Source, typename... Stages, typename = CarriedContext>
void run_stages([[maybe_unused]] const Executor& where, [[maybe_unused]] std::size_t in_flight,
                [[maybe_unused]] Source& source, [[maybe_unused]] Stages&... stages) {
    using First = typename decltype(detail::source_item<Source>(0))::Type;
    static_assert(!std::is_void_v<First>,
                  "threadpool: a pipeline's source must take nothing, and return a std::optional");
    if constexpr (!std::is_void_v<First>) {
        using Value = typename decltype(detail::item_type<First>(
            static_cast<std::tuple<>*>(nullptr),
            static_cast<std::tuple<Stages&...>*>(nullptr)))::Type;
        if constexpr (!std::is_void_v<Value>) {
            if ((detail::is_null(source) || ... || detail::is_null(detail::function_of(stages))))
                detail::throw_error(std::bad_function_call());
            TypedStages<Value, Source, Stages...> typed(source, stages...);
            run_pipeline(where, in_flight, typed, pack_job_helper<>);
        }
    }
}

}  // namespace threadpool::detail
