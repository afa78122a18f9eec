// The C library's mutexes, condition variables and semaphores, on the futex as glibc has them.
#include <semaphore.h>

#include <climits>
#include <utility>

#include "futex.hh"
#include "memory.hh"

using namespace machine;

namespace {

int* words(void* object) {
    return static_cast<int*>(object);
}

int exchange(int* word, int value) {
    locked(word);
    return std::exchange(*word, value);
}

void add(int* word, int amount) {
    locked(word);
    *word += amount;
}

// Word 0 is the sequence, and word 1 the waiters that have not been signalled.
int wait_on(pthread_cond_t* condition, pthread_mutex_t* mutex, double deadline) {
    int* word = words(condition);
    add(word + 1, 1);
    const int sequence = word[0];
    pthread_mutex_unlock(mutex);
    const int result = futex_wait(word, sequence, deadline);
    if (result != 0) add(word + 1, -1);
    pthread_mutex_lock(mutex);
    return result == ETIMEDOUT ? ETIMEDOUT : 0;
}

int notify(pthread_cond_t* condition, int most) {
    int* word = words(condition);
    take_turn();
    load(word);
    if (word[1] == 0) return 0;
    add(word, 1);
    word[1] -= futex_wake(word, most);
    return 0;
}

// Word 0 is the count, and word 1 the waiters. A deadline of 0 does not wait.
int take_from(sem_t* semaphore, double deadline) {
    for (int* word = words(semaphore);;) {
        locked(word);
        if (word[0] > 0) {
            --word[0];
            return 0;
        }
        ++word[1];
        const int result = deadline == 0 ? ETIMEDOUT : futex_wait(word, 0, deadline);
        --word[1];
        if (result == ETIMEDOUT) {
            errno = deadline == 0 ? EAGAIN : ETIMEDOUT;
            return -1;
        }
    }
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved
extern "C" {

// The word is 0 if free, 1 if held, and 2 if there may be sleepers too.
int pthread_mutex_trylock(pthread_mutex_t* mutex) noexcept {
    locked(mutex);
    if (*words(mutex) != 0) return EBUSY;
    *words(mutex) = 1;
    return 0;
}
int pthread_mutex_lock(pthread_mutex_t* mutex) noexcept {
    if (pthread_mutex_trylock(mutex) == 0) return 0;
    if (*words(mutex) == 2) futex_wait(words(mutex), 2, never);
    while (exchange(words(mutex), 2) != 0) futex_wait(words(mutex), 2, never);
    return 0;
}
int pthread_mutex_unlock(pthread_mutex_t* mutex) noexcept {
    if (exchange(words(mutex), 0) == 2) futex_wake(words(mutex), 1);
    return 0;
}

int pthread_cond_wait(pthread_cond_t* condition, pthread_mutex_t* mutex) {
    return wait_on(condition, mutex, never);
}
int pthread_cond_timedwait(pthread_cond_t* condition, pthread_mutex_t* mutex, const timespec* end) {
    return wait_on(condition, mutex, nanoseconds(end));
}
int pthread_cond_clockwait(pthread_cond_t* condition, pthread_mutex_t* mutex, clockid_t /*clock*/,
                           const timespec* end) {
    return wait_on(condition, mutex, nanoseconds(end));
}
int pthread_cond_signal(pthread_cond_t* condition) noexcept {
    return notify(condition, 1);
}
int pthread_cond_broadcast(pthread_cond_t* condition) noexcept {
    return notify(condition, INT_MAX);
}
int pthread_cond_destroy(pthread_cond_t* /*condition*/) noexcept {
    return 0;
}

int sem_init(sem_t* semaphore, int /*shared*/, unsigned count) noexcept {
    words(semaphore)[0] = static_cast<int>(count);
    words(semaphore)[1] = 0;
    return 0;
}
int sem_wait(sem_t* semaphore) {
    return take_from(semaphore, never);
}
int sem_trywait(sem_t* semaphore) noexcept {
    return take_from(semaphore, 0);
}
int sem_timedwait(sem_t* semaphore, const timespec* end) {
    return take_from(semaphore, nanoseconds(end));
}
int sem_post(sem_t* semaphore) noexcept {
    add(words(semaphore), 1);
    if (words(semaphore)[1] != 0) futex_wake(words(semaphore), 1);
    return 0;
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
