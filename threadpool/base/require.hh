// Checks of users' arguments. Each throws std::invalid_argument.
#pragma once

#include <cstddef>
#include <stdexcept>
#include <string>

#include "../options.hh"
#include "errors.hh"

namespace threadpool::detail {

[[noreturn]] inline void refuse_argument(const std::string& complaint) {
    throw_error(std::invalid_argument("threadpool: " + complaint));
}

inline void require(bool condition, const char* complaint) {
    if (!condition) refuse_argument(complaint);
}

inline void check_max_threads(std::size_t count) {
    require(count != 0, "max_threads must be at least 1");
}

[[noreturn]] inline void refuse_cpu(int cpu) {
    refuse_argument("cpus has " + std::to_string(cpu) +
                    ", which does not exist or is closed to this process");
}

inline void check_nice(int nice) {
    require(nice >= -20 && nice <= 19, "nice must be from -20 to 19");
}

inline void refuse_scheduling(const Options& options) {
    require(options.cpus.empty() && !options.pin_workers && !options.nice,
            "cpus, pin_workers and nice need Linux or Windows");
}

}  // namespace threadpool::detail
