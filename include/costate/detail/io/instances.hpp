// What the compiled form of the library holds for tables and training files. None of it is a template.
#pragma once

#include "costate/detail/io/io_definitions.hpp"
#include "costate/detail/io/write_table_definitions.hpp"
