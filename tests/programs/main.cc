//     programs FIRST COUNT    Runs the programs of that many seeds, and shrinks the first that
//     fails.
//
// Programs run in child processes, since one that fails may never return.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <functional>
#include <iostream>

#include "generator.hh"
#include "run.hh"
#include "shrink.hh"

namespace programs {
namespace {

// A program takes about a millisecond. One that takes this many seconds has hung.
constexpr unsigned patience = 30;
constexpr unsigned patience_when_shrinking = 1;

// A race does not show in every run.
constexpr int runs_when_shrinking = 300;

// Returns whether its order could be compared with a manual pool's.
bool run(const Program& program, std::uint64_t seed, unsigned seconds) {
    alarm(seconds);
    run_threads(program);
    run_probes(program);
    run_manually(program, seed);
    return compare_with_real_pool(program);
}

// Returns how the child ended, as waitpid() gives it.
int in_child(const std::function<void()>& body) {
    std::cout.flush();
    const pid_t child = fork();
    if (child == 0) {
        body();
        std::exit(0);
    }
    int status = -1;
    if (child > 0) waitpid(child, &status, 0);
    return status;
}

bool fails(const Program& program, std::uint64_t seed) {
    return 0 != in_child([&] {
               close(STDERR_FILENO);
               for (int i = 0; i < runs_when_shrinking; ++i)
                   run(program, seed, patience_when_shrinking);
           });
}

int run_seeds(std::uint64_t first, std::uint64_t count) {
    void* const shared = mmap(nullptr, sizeof(std::uint64_t), PROT_READ | PROT_WRITE,
                              MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED) return 2;
    std::uint64_t& seed = *static_cast<std::uint64_t*>(shared) = first;
    const int status = in_child([&] {
        std::uint64_t compared = 0;
        for (; seed - first < count; ++seed) {
            compared += run(generate(seed), seed, patience) ? 1U : 0U;
            check_costs(seed);
        }
        std::cout << compared << " had one order on a real worker, and a manual pool kept it.\n";
        if (count >= 100 && compared < count / 5) std::exit(1);
    });
    if (status == 0) {
        std::cout << count << " programs from seed " << first
                  << " finished, and passed every check.\n";
        return 0;
    }
    const bool has_hung = WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM;
    std::cout << "Seed " << seed << (has_hung ? " hung" : " failed") << ":\n" << generate(seed);
    std::cout << "Shrinking it.\n";
    std::cout << shrink(generate(seed),
                        [&seed](const Program& program) { return fails(program, seed); });
    return 1;
}

}  // namespace
}  // namespace programs

int main(int argc, char** argv) {
    const std::uint64_t count = argc == 3 ? std::strtoull(argv[2], nullptr, 10) : 0;
    if (count != 0) return programs::run_seeds(std::strtoull(argv[1], nullptr, 10), count);
    std::cerr << "usage: programs FIRST COUNT\nFIRST is a seed, and COUNT is above 0.\n";
    return 2;
}
