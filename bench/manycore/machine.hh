// A many-core machine in virtual time, for unmodified C++ on x86-64 Linux.
//
// The program is compiled with -fsanitize=thread and linked with machine/*.cc in place of libtsan,
// so every memory access calls in there. Each thread has a core to itself and a clock of its own,
// and the thread with the earliest clock runs. A cache line has one writer or many readers, and
// changes hands once at a time. Locks, condition variables and semaphores are built on a futex.
//
// Not modelled: prefetch, out-of-order loads, cache capacity, the allocator's own sharing, the
// kernel's locks, preemption. Thread-local destructors do not run.
#pragma once

// Times are in nanoseconds.
extern "C" {
void machine_work(double time);  // Computes for that long, touching no shared memory.
double machine_now();            // The calling thread's time, at no cost.
double machine_cpu();            // Time that all threads have spent awake.
double machine_own_cpu();        // The same, for the calling thread.
void machine_pause();            // Stands in for the CPU's pause instruction.
}
