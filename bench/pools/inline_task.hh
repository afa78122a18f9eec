#pragma once

#include <array>
#include <cstddef>
#include <new>
#include <type_traits>
#include <utility>

// The task type of the pools written for this benchmark. Like ours and folly's, it holds 48 bytes
// without allocating, where a std::function holds 16.
class InlineTask {
public:
    InlineTask() = default;

    template <typename Task, typename = std::enable_if_t<!std::is_same_v<Task, InlineTask>>>
    InlineTask(Task task) : operations_(&operations_of<Task>) {
        static_assert(sizeof(Task) <= sizeof(storage_));
        ::new (storage_.data()) Task(std::move(task));
    }

    InlineTask(InlineTask&& other) noexcept { *this = std::move(other); }
    InlineTask& operator=(InlineTask&& other) noexcept {
        if (operations_) operations_->move_and_destroy(storage_.data(), nullptr);
        operations_ = std::exchange(other.operations_, nullptr);
        if (operations_) operations_->move_and_destroy(other.storage_.data(), storage_.data());
        return *this;
    }
    ~InlineTask() {
        if (operations_) operations_->move_and_destroy(storage_.data(), nullptr);
    }

    explicit operator bool() const { return operations_ != nullptr; }
    void operator()() { operations_->run(storage_.data()); }

private:
    struct Operations {
        void (*run)(void* task);
        void (*move_and_destroy)(void* task, void* to);  // `to` may be null.
    };

    template <typename Task>
    static constexpr Operations operations_of{[](void* task) { (*static_cast<Task*>(task))(); },
                                              [](void* task, void* to) {
                                                  Task& from = *static_cast<Task*>(task);
                                                  if (to) ::new (to) Task(std::move(from));
                                                  from.~Task();  // NOLINT(bugprone-use-after-move)
                                              }};

    const Operations* operations_ = nullptr;
    alignas(void*) std::array<std::byte, 48> storage_;
};
