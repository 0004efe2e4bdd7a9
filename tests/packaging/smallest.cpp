// Calls nothing, so that only the check of flags can keep it from linking.
#include <costate/values.hpp>

int main() {}
