#include <array>
#include <atomic>

extern std::atomic<int> entries;
extern std::atomic<int> logged;

struct LargeContext {
    void enter() const { entries += amounts.back(); }

    std::array<int, 100> amounts = [] {
        std::array<int, 100> all{};
        all.fill(100);
        return all;
    }();
};

#define THREADPOOL_TASK_CONTEXT LargeContext
#define THREADPOOL_THREAD_NAME_PREFIX "App:"
#define L_EXC(message) (logged += 100)
#include "mixed.hh"

void use_other_hooks() {
    use_every_door();
}
