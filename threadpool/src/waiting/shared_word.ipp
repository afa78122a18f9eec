#include <memory>
#include <new>

#include "shared_word.hh"

namespace threadpool::detail {

SharedWord::SharedWord(std::uintptr_t value) noexcept {
    ::new (storage_) Atomic<std::uintptr_t>(value);
}

SharedWord::~SharedWord() {
    std::destroy_at(operator->());
}

}  // namespace threadpool::detail
