#pragma once

#include <atomic>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>

namespace threadpool::detail {

// Storage for values that cannot travel inside the queue. Each thread cuts cells off its own chunk,
// with no lock and no locked instruction; any thread may release a cell. A chunk is reused or freed
// when its last cell is released, so one long-lived value keeps at most `chunk_size` bytes.
class Arena {
public:
    // Null if out of memory.
    static void* allocate(std::size_t size, std::size_t alignment) noexcept {
        Cutter& cutter = this_thread_cutter();
        void* cell = cutter.cut(size, alignment);
        return cell ? cell : allocate_from_new_chunk(cutter, size, alignment);
    }

    static void release(void* cell) noexcept {
        Chunk* chunk = nullptr;
        std::memcpy(&chunk, static_cast<std::byte*>(cell) - cell_header, cell_header);
        chunk->drop(1);
    }

private:
    static constexpr std::size_t chunk_size = 4096;
    static constexpr std::size_t largest_shared_cell = 256;
    static constexpr std::size_t cell_header = sizeof(void*);  // Points to the cell's chunk.

    // Starts with more holds than it can have cells. The cutter drops the unused ones when it
    // moves on, and so need not count each cell atomically.
    struct Chunk {
        void drop(std::size_t count) noexcept {
            if (holds.fetch_sub(count, std::memory_order_acq_rel) == count) std::free(this);
        }

        std::atomic<std::size_t> holds{chunk_size};
    };

    // Trivially destructible, so it still works during the thread's other destructors.
    struct Cutter {
        void open(void* memory, std::size_t size) noexcept {
            chunk = ::new (memory) Chunk;
            next = reinterpret_cast<std::byte*>(chunk + 1);
            left = size - sizeof(Chunk);
            unused_holds = chunk_size;
        }

        void* cut(std::size_t size, std::size_t alignment) noexcept {
            if (left < cell_header) return nullptr;
            void* cell = next + cell_header;
            std::size_t space = left - cell_header;
            if (!std::align(alignment, size, cell, space)) return nullptr;
            std::memcpy(static_cast<std::byte*>(cell) - cell_header, &chunk, cell_header);
            next = static_cast<std::byte*>(cell) + size;
            left = space - size;
            --unused_holds;
            return cell;
        }

        // Returns the chunk's memory if no cell is left in it.
        void* close() noexcept {
            Chunk* closed = chunk;
            chunk = nullptr;
            left = 0;
            if (!closed) return nullptr;
            const std::size_t held =
                closed->holds.fetch_sub(unused_holds, std::memory_order_acq_rel);
            return held == unused_holds ? closed : nullptr;
        }

        Chunk* chunk;
        std::byte* next;
        std::size_t left;
        std::size_t unused_holds;
        bool thread_exiting;
    };

    struct CloseAtThreadExit {
        ~CloseAtThreadExit() {
            std::free(this_thread_cutter().close());
            this_thread_cutter().thread_exiting = true;
        }
    };

    static Cutter& this_thread_cutter() noexcept {
        static thread_local Cutter cutter{};
        return cutter;
    }

    [[gnu::noinline]] static void* allocate_from_new_chunk(Cutter& cutter, std::size_t size,
                                                           std::size_t alignment) noexcept {
        if (size + alignment > largest_shared_cell || cutter.thread_exiting) {
            return allocate_alone(size, alignment);
        }
        void* memory = cutter.close();
        if (!memory) memory = std::malloc(chunk_size);
        if (!memory) return nullptr;
        static thread_local const CloseAtThreadExit closer;
        cutter.open(memory, chunk_size);
        return cutter.cut(size, alignment);
    }

    static void* allocate_alone(std::size_t size, std::size_t alignment) noexcept {
        const std::size_t total = sizeof(Chunk) + cell_header + alignment + size;
        void* memory = std::malloc(total);
        if (!memory) return nullptr;
        Cutter alone{};
        alone.open(memory, total);
        alone.chunk->holds.store(1, std::memory_order_relaxed);
        return alone.cut(size, alignment);
    }
};

template <typename T>
struct ArenaAllocator {
    using value_type = T;

    ArenaAllocator() = default;
    template <typename Other>
    ArenaAllocator(const ArenaAllocator<Other>& /*other*/) noexcept {}

    T* allocate(std::size_t count) {
        void* cell = Arena::allocate(count * sizeof(T), alignof(T));
        if (!cell) throw std::bad_alloc();
        return static_cast<T*>(cell);
    }
    void deallocate(T* cell, std::size_t /*count*/) noexcept { Arena::release(cell); }

    bool operator==(const ArenaAllocator& /*other*/) const noexcept { return true; }
    bool operator!=(const ArenaAllocator& /*other*/) const noexcept { return false; }
};

}  // namespace threadpool::detail
