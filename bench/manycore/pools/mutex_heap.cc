#include "../../pools/mutex_heap.hh"

#include "../workloads.hh"

int main(int argc, char** argv) {
    using Pool = PlainPool<MutexHeap>;
    return manycore::run<Pool>(argc, argv, manycore::priority_workloads<Pool>());
}
