// The names of threads.

#include <algorithm>
#include <atomic>
#include <cassert>
#include <cstddef>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include "../../thread.hh"
#include "../../threadpool_trace.h"
#include "../base/compiler.hh"
#include "../base/hooks.hh"
#include "../base/intrusive_list.hh"
#include "../base/require.hh"
#include "../base/utility.hh"
#include "os.hh"

namespace threadpool::detail {

// Fits a thread's name into the few bytes that the system keeps.

struct Span {
    std::size_t begin = 0;
    std::size_t end = 0;
};

// The last run of digits, or an empty span.
inline Span last_number(std::string_view name) noexcept {
    constexpr std::string_view digits = "0123456789";
    const std::size_t last = name.find_last_of(digits);
    if (last == std::string_view::npos) return {};
    return {name.find_last_not_of(digits, last) + 1, last + 1};
}

// At most `limit` bytes of UTF-8, ending on a character boundary.
inline std::string_view whole_characters(std::string_view text, std::size_t limit) noexcept {
    if (text.size() <= limit) return text;
    while (limit != 0 && (static_cast<unsigned char>(text[limit]) & 0xC0U) == 0x80U) --limit;
    return text.substr(0, limit);
}

// Cuts the end off `name`, or, if that would lose `index`, the text just before it.
inline std::string shorten_name(std::string_view name, Span index, std::size_t limit) {
    if (index.end <= limit) return std::string(whole_characters(name, limit));
    const std::size_t kept = std::min(index.end - index.begin, limit);
    std::string shortened(whole_characters(name.substr(0, index.begin), limit - kept));
    return shortened.append(name.substr(index.end - kept, kept));
}

// The threads' names, to which users keep references.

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

// Thread names, and the hooks that go with them.
#ifdef THREADPOOL_DETAIL_CXX20
#include <version>
#endif

// libc++ has no std::format for a system that lacks floating-point std::to_chars, such as macOS
// before 13.3. Its feature macro is no guide: 17 and 18 never set it, and 19 always does.
#if (defined(__cpp_lib_format) && (!defined(_LIBCPP_VERSION) || _LIBCPP_VERSION >= 210000)) ||    \
    (defined(THREADPOOL_DETAIL_CXX20) && defined(_LIBCPP_VERSION) && _LIBCPP_VERSION >= 170000 && \
     _LIBCPP_VERSION < 210000 && !defined(_LIBCPP_AVAILABILITY_HAS_NO_TO_CHARS_FLOATING_POINT) && \
     (_LIBCPP_VERSION < 180000 || _LIBCPP_AVAILABILITY_HAS_TO_CHARS_FLOATING_POINT))
#include <format>
#define THREADPOOL_DETAIL_FORMAT std
#else
#include <fmt/format.h>
#define THREADPOOL_DETAIL_FORMAT fmt
#endif

namespace threadpool::detail {
std::mutex& names_mutex() noexcept {
    static NoDestructor<std::mutex> mutex;
    return mutex.value;
}

namespace {

struct Names {
    NameTable table;
    bool has_any = false;
};

// Hold names_mutex(), which also keeps a fork() from catching the initialisation half done.
Names& names() {
    static NoDestructor<Names> names;
    return names.value;
}

const std::string& no_name() {
    static const NoDestructor<std::string> name("???");
    return name.value;
}

thread_local const std::string* own_name = nullptr;

// Each is null until some file has defined it.
constexpr ThreadHooks compiled_in_hooks = THREADPOOL_DETAIL_THREAD_HOOKS;
std::atomic<decltype(ThreadHooks::on_named)> on_named{compiled_in_hooks.on_named};
std::atomic<decltype(ThreadHooks::on_exit)> on_thread_exit{compiled_in_hooks.on_exit};
std::atomic<decltype(ThreadHooks::name_prefix)> name_prefix{compiled_in_hooks.name_prefix};

// A hook may have kept pointers to them.
THREADPOOL_DETAIL_COLD void release_names() noexcept {
    if (on_named.load()) return;
    const std::lock_guard lock(names_mutex());
    names().table = {};
}

void name_this_thread(const std::string& name, Span index) {
    constexpr std::size_t system_limit = 15;
    const auto make_prefix = name_prefix.load();
    const std::string prefix = make_prefix ? make_prefix() : "";
    if (index.end != 0) index = {index.begin + prefix.size(), index.end + prefix.size()};
    os::set_system_name(shorten_name(prefix + name, index, system_limit));
    // The register hook's owner keeps the pointer for as long as it likes.
    const auto hook = on_named.load();
    bool is_first = false;
    {
        const std::lock_guard lock(names_mutex());
        own_name = &names().table.set(std::this_thread::get_id(), name, hook != nullptr);
        is_first = !names().has_any;
        names().has_any = true;
    }
    if (is_first) os::at_unload(release_names);
    if (hook) hook(os::current_thread(), own_name->c_str());
}

// Where `format` puts the index in `name`: between what two different indices have in common.
Span index_in(const std::string& name, const char* format) {
    const std::string one = os::format_worker_name(format, 0);
    const std::string other = os::format_worker_name(format, 111);
    if (one == other) return last_number(name);
    const auto before = static_cast<std::size_t>(
        std::mismatch(one.begin(), one.end(), other.begin(), other.end()).first - one.begin());
    const auto after = static_cast<std::size_t>(
        std::mismatch(one.rbegin(), one.rend(), other.rbegin(), other.rend()).first - one.rbegin());
    const std::size_t end = name.size() - std::min(after, name.size());
    const Span digits = last_number(std::string_view(name).substr(0, end));
    return digits.end == end ? digits : Span{std::min(before, end), end};
}

}  // namespace

std::string os::format_worker_name(const char* format, std::size_t index) {
    require(format != nullptr, "the name format is null");
    const auto name = [format, &index] {
        return THREADPOOL_DETAIL_FORMAT::vformat(format,
                                                 THREADPOOL_DETAIL_FORMAT::make_format_args(index));
    };
#ifdef THREADPOOL_DETAIL_EXCEPTIONS
    try {
        return name();
    } catch (const THREADPOOL_DETAIL_FORMAT::format_error& error) {
        refuse_argument(std::string("bad name format \"") + format + "\": " + error.what());
    }
#else
    return name();
#endif
}

void os::name_worker(const char* format, std::size_t index) {
    const std::string name = format_worker_name(format, index);
    name_this_thread(name, index_in(name, format));
}

bool use_thread_hooks(const ThreadHooks& hooks) noexcept {
    if (hooks.on_named) on_named = hooks.on_named;
    if (hooks.on_exit) on_thread_exit = hooks.on_exit;
    if (hooks.name_prefix) name_prefix = hooks.name_prefix;
    return true;
}

}  // namespace threadpool::detail

void set_thread_name(const std::string& name) {
    threadpool::detail::name_this_thread(name, threadpool::detail::last_number(name));
}

const std::string& get_thread_name() {
    using threadpool::detail::own_name;
    return own_name ? *own_name : threadpool::detail::no_name();
}

const std::string& get_thread_name(std::thread::id thread_id) {
    if (thread_id == std::this_thread::get_id()) return get_thread_name();
    const std::lock_guard lock(threadpool::detail::names_mutex());
    const std::string* const name = threadpool::detail::names().table.find(thread_id);
    return name ? *name : threadpool::detail::no_name();
}

void setup_thread(const std::string& name, ThreadPolicyType /*policy*/) {
    set_thread_name(name);
}

void teardown_thread(ThreadPolicyType /*policy*/) {
    if (const auto hook = threadpool::detail::on_thread_exit.load()) hook();
}
