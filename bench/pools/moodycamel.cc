#include "moodycamel.hh"

#include "../workloads.hh"

int main(int argc, char** argv) {
    return bench::run<PlainPool<MoodycamelQueue>>(argc, argv);
}
