// Stands in for Apple's header; see ../../macos.cpp.
#pragma once

#include <cstddef>

void sys_icache_invalidate(void* start, std::size_t bytes);
