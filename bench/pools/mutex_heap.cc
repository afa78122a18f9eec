#include "mutex_heap.hh"

#include "../workloads.hh"

int main(int argc, char** argv) {
    using Pool = PlainPool<MutexHeap>;
    return bench::run<Pool>(argc, argv, bench::priority_workloads<Pool>());
}
