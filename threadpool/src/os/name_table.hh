// The threads' names, to which users keep references.
#pragma once

#include <cassert>
#include <cstddef>
#include <map>
#include <string>
#include <thread>
#include <utility>

#include "../../detail/intrusive_list.hh"

namespace threadpool::detail {

// A name is *in use* while it is the last one of some thread id, whether or not that thread has
// ended. The system reuses ids, so those are few. Of the other names, only the latest are kept.
// It is not thread-safe.
class NameTable {
public:
    // A name that `is_pinned` is kept for good. Throws std::bad_alloc, and then the thread keeps
    // the name that it had.
    const std::string& set(std::thread::id thread, const std::string& text, bool is_pinned) {
        Name*& own = by_thread_[thread];
        const auto found = names_.try_emplace(text).first;
        Name& name = found->second;
        name.text = &found->first;
        if (unused_.contains(name)) unused_.remove(name);
        ++name.users;
        name.is_pinned = name.is_pinned || is_pinned;
        if (Name* const last = std::exchange(own, &name)) release(*last);
        return *name.text;
    }

    // Returns null for an id that has had no name.
    const std::string* find(std::thread::id thread) const noexcept {
        const auto found = by_thread_.find(thread);
        return found != by_thread_.end() && found->second ? found->second->text : nullptr;
    }

private:
    static constexpr std::size_t most_unused = 10'000;

    struct Name : ListLinks<Name> {
        const std::string* text = nullptr;
        std::size_t users = 0;
        bool is_pinned = false;
    };

    void release(Name& name) noexcept {
        assert(name.users != 0);
        --name.users;
        if (name.users != 0 || name.is_pinned) return;
        unused_.push(name);
        if (unused_.size() > most_unused) names_.erase(names_.find(*unused_.pop_oldest()->text));
    }

    std::map<std::string, Name> names_;
    std::map<std::thread::id, Name*> by_thread_;
    IntrusiveList<Name> unused_;
};

}  // namespace threadpool::detail
