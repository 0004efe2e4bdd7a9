// Tables of numbers in text files, read by column name, and saved training runs. See docs/tables.md.
#pragma once

#include "costate/detail/io/read_table.hpp"
#include "costate/detail/io/training_file.hpp"
#include "costate/io/write_table.hpp"
