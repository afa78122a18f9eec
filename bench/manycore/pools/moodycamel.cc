#include "../../pools/moodycamel.hh"

#include "../workloads.hh"

int main(int argc, char** argv) {
    return manycore::run<PlainPool<MoodycamelQueue>>(argc, argv);
}
