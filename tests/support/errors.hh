// Ways to see the exceptions that nobody could read.
#pragma once

#include <cstdio>
#include <mutex>
#include <stdexcept>
#include <string>
#include <vector>

#ifdef _WIN32
#include <io.h>
#else
#include <unistd.h>
#endif

#include "support.hh"

// Keeps the what() of each exception that a pool reports. Declare it before the pool.
class Reports {
public:
    using List = std::vector<std::string>;

    threadpool::Options options(std::size_t max_threads = 1) {
        threadpool::Options made = elastic(max_threads);
        made.on_exception = [this](const std::exception_ptr& error) {
            const std::lock_guard lock(mutex_);
            seen_.push_back(message_of<std::exception>([&] { std::rethrow_exception(error); }));
        };
        return made;
    }

    // Those since the last call.
    List take() {
        const std::lock_guard lock(mutex_);
        return std::exchange(seen_, {});
    }

private:
    std::mutex mutex_;
    List seen_;
};

// A function that takes anything, and throws a std::runtime_error with that message.
inline auto throwing(const char* message) {
    return [message](auto&&... /*args*/) -> int { throw std::runtime_error(message); };
}

// What the process writes to the standard error stream during `action`.
template <typename Action>
std::string printed_by(Action action) {
    std::FILE* const file = std::tmpfile();
    REQUIRE(file != nullptr);
    std::fflush(stderr);
    const int saved = dup(2);
    dup2(fileno(file), 2);
    action();
    std::fflush(stderr);
    dup2(saved, 2);
    close(saved);

    std::string text;
    std::rewind(file);
    for (int next = std::fgetc(file); next != EOF; next = std::fgetc(file)) {
        if (next != '\r') text += static_cast<char>(next);
    }
    std::fclose(file);
    return text;
}
