// The queues. run_queue.hh is a pool's, and item_queue.ipp has the public ones.

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <new>
#include <utility>

#include "../base/cell.hh"
#include "../os/sanitizers.hh"
#include "arena.hh"
#include "erased_task.hh"

#include "item_queue.ipp"

namespace threadpool::detail {
namespace {

constexpr std::size_t chunk_size = 4096;
constexpr std::size_t largest_shared_cell = 384;

// It points to the cell's chunk. For AddressSanitizer it stays poisoned, and so parts the cells.
constexpr std::size_t cell_header = 8;

}  // namespace

// It starts with a reference for every cell that it could have. The cursor drops the unused ones
// when it moves on, and so need not count each cell atomically.
struct Arena::Chunk {
    // Returns true if they were the last.
    bool drop(std::size_t count) noexcept {
        return references.fetch_sub(count, std::memory_order_acq_rel) == count;
    }

    std::atomic<std::size_t> references;
};

void Arena::Cursor::open(void* memory, std::size_t size, std::size_t most_cells) noexcept {
    chunk = ::new (memory) Chunk{{most_cells}};
    next = reinterpret_cast<std::byte*>(chunk + 1);
    left = size - sizeof(Chunk);
    unused_references = most_cells;
    sanitizer::poison(next, left);
}

// Returns null if it does not fit.
void* Arena::Cursor::cut(std::size_t size, std::size_t alignment) noexcept {
    if (left < cell_header) return nullptr;
    void* cell = next + cell_header;
    std::size_t space = left - cell_header;
    if (!std::align(std::max(alignment, cell_header), size, cell, space)) return nullptr;
    void* const header = static_cast<std::byte*>(cell) - cell_header;
    sanitizer::write_poisoned(static_cast<Chunk**>(header), chunk);
    sanitizer::unpoison(cell, size);
    next = static_cast<std::byte*>(cell) + size;
    left = space - size;
    --unused_references;
    return cell;
}

// Returns the chunk's memory if no cell is left in it.
void* Arena::Cursor::close() noexcept {
    const Cursor closed = std::exchange(*this, {});
    return closed.chunk && closed.chunk->drop(closed.unused_references) ? closed.chunk : nullptr;
}

Arena::~Arena() {
    std::free(cursor_.close());
}

void* Arena::allocate(std::size_t size, std::size_t alignment) noexcept {
    if (size + alignment > largest_shared_cell ||
        in_use_.exchange(true, std::memory_order_acquire)) {
        return allocate_alone(size, alignment);
    }
    void* cell = cursor_.cut(size, alignment);
    if (!cell) cell = cut_from_new_chunk(size, alignment);
    in_use_.store(false, std::memory_order_release);
    return cell;
}

void* Arena::cut_from_new_chunk(std::size_t size, std::size_t alignment) noexcept {
    void* memory = cursor_.close();
    if (!memory) memory = std::malloc(chunk_size);
    if (!memory) return nullptr;
    cursor_.open(memory, chunk_size, chunk_size);
    return cursor_.cut(size, alignment);
}

void* Arena::allocate_alone(std::size_t size, std::size_t alignment) noexcept {
    const std::size_t total = sizeof(Chunk) + cell_header + std::max(alignment, cell_header) + size;
    void* memory = std::malloc(total);
    if (!memory) return nullptr;
    Cursor alone;
    alone.open(memory, total, 1);
    return alone.cut(size, alignment);
}

void Arena::swap(Arena& other) noexcept {
    std::swap(cursor_, other.cursor_);
}

void release_cell(void* cell) noexcept {
    const void* const header = static_cast<std::byte*>(cell) - cell_header;
    Arena::Chunk* const chunk = sanitizer::read_poisoned(static_cast<Arena::Chunk* const*>(header));
    sanitizer::poison_object(cell, largest_shared_cell);
    if (chunk->drop(1)) std::free(chunk);
}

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
