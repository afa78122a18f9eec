#include "mixed.hh"

void use_no_hooks() {
    use_every_door();
}
