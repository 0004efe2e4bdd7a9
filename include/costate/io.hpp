// Tables of numbers in text files, read by column name, and saved training runs. See docs/tables.md.
#pragma once

#include "costate/io/read_table.hpp"
#include "costate/io/training_file.hpp"
#include "costate/io/write_table.hpp"
