// One build holds every mutant, each behind is(). $MUTANT has the numbers of those that are on.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <optional>

namespace mutation {

// If $MUTANTS_REACHED names a file with a byte for each mutant, those that run are marked in it.
[[gnu::noinline, gnu::no_sanitize_thread]] inline bool is_chosen(int mutant) noexcept {
    static bool is_prepared = false;
    static bool is_on[1 << 16];
    static char* reached = nullptr;
    if (!is_prepared) {
        if (const char* path = std::getenv("MUTANTS_REACHED")) {
            const int file = open(path, O_RDWR);
            const auto size = static_cast<std::size_t>(lseek(file, 0, SEEK_END));
            reached = static_cast<char*>(mmap(nullptr, size, PROT_WRITE, MAP_SHARED, file, 0));
            close(file);
        }
        char* numbers = std::getenv("MUTANT");
        while (numbers && *numbers != '\0') is_on[std::strtol(numbers, &numbers, 10)] = true;
        is_prepared = true;
    }
    if (reached) reached[mutant] = 1;
    return is_on[mutant];
}

// What the compiler works out is not mutated.
constexpr bool is(int mutant) noexcept {
    return !__builtin_is_constant_evaluated() && is_chosen(mutant);
}

}  // namespace mutation
