#include <cstdint>
#include <cstdlib>

#include "../../detail/task_block.hh"

namespace threadpool::detail {

TaskBlock* TaskBlock::make(std::size_t capacity) noexcept {
    if (capacity > PTRDIFF_MAX / 2 / sizeof(QueuedTask)) return nullptr;
    void* memory = std::malloc(sizeof(TaskBlock) + capacity * sizeof(QueuedTask));
    return memory ? ::new (memory) TaskBlock(capacity) : nullptr;
}

void TaskBlock::destroy(TaskBlock* block) noexcept {
    for (; block && !block->empty(); block->pop()) block->begin()->task.destroy();
    std::free(block);
}

}  // namespace threadpool::detail
