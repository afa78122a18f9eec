// Lets a scenario make allocations fail. See model::failing_aligned_allocations.
#include <cstdlib>
#include <new>

#include "relacy_primitives.hh"

void* operator new(std::size_t size, std::align_val_t alignment) {
    if (model::failing_aligned_allocations.take()) throw std::bad_alloc();
    return std::aligned_alloc(static_cast<std::size_t>(alignment), size);
}

void operator delete(void* block, std::align_val_t /*alignment*/) noexcept {
    std::free(block);
}

void operator delete(void* block, std::size_t /*size*/, std::align_val_t /*alignment*/) noexcept {
    std::free(block);
}
