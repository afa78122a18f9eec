// Allocates the cells of base/cell.hh.
#pragma once

#include <atomic>
#include <cstddef>

namespace threadpool::detail {

// Cuts cells off a 4 kB chunk, which is cheaper than a malloc on one thread and a free on another.
// A chunk is freed with its last cell, so a cell may outlive its arena, and keeps at most one
// chunk.
//
// It never waits: a thread that finds the arena in use gets a cell of its own from malloc. Arenas
// belong to pools and queues, not to threads, so a thread's exit has nothing to clean up.
class Arena {
public:
    Arena() = default;
    Arena(const Arena&) = delete;
    Arena& operator=(const Arena&) = delete;
    ~Arena();

    // Returns null if out of memory. release_cell() frees it.
    void* allocate(std::size_t size, std::size_t alignment) noexcept;

    // The same, in an allocation of its own.
    static void* allocate_alone(std::size_t size, std::size_t alignment) noexcept;

    // No other thread may be using either.
    void swap(Arena& other) noexcept;

private:
    friend void release_cell(void* cell) noexcept;

    struct Chunk;

    struct Cursor {
        void open(void* memory, std::size_t size, std::size_t most_cells) noexcept;
        void* cut(std::size_t size, std::size_t alignment) noexcept;
        void* close() noexcept;

        Chunk* chunk = nullptr;
        std::byte* next = nullptr;
        std::size_t left = 0;
        std::size_t unused_references = 0;
    };

    void* cut_from_new_chunk(std::size_t size, std::size_t alignment) noexcept;

    std::atomic<bool> in_use_{false};
    Cursor cursor_;  // For whoever set in_use_.
};

}  // namespace threadpool::detail
