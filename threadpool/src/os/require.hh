#pragma once

#include <cstddef>
#include <stdexcept>
#include <string>

namespace threadpool::detail {

[[noreturn]] inline void refuse_argument(const std::string& complaint) {
    throw std::invalid_argument("threadpool: " + complaint);
}

inline void require(bool condition, const char* complaint) {
    if (!condition) refuse_argument(complaint);
}

inline void check_max_threads(std::size_t count) {
    require(count != 0, "max_threads must be at least 1");
}

}  // namespace threadpool::detail
