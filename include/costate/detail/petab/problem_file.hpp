// Reads the YAML file of a PEtab problem, which names its other files.
#pragma once

#include <algorithm>
#include <filesystem>
#include <initializer_list>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>
#include <yaml-cpp/yaml.h>

#include "costate/detail/base/messages.hpp"
#include "costate/detail/io/read_text.hpp"
#include "costate/detail/io/spelling.hpp"

namespace costate::detail::petab {

using Paths = std::vector<std::filesystem::path>;

struct ProblemFiles {
  std::filesystem::path model;
  Paths parameters;
  Paths conditions;
  Paths observables;
  Paths measurements;
};

class ProblemFile {
 public:
  explicit ProblemFile(std::filesystem::path file) : file_(std::move(file)) {}

  [[nodiscard]] ProblemFiles read() const {
    const std::string content = io::read_text(file_, limit);
    try {
      return files_of(YAML::Load(content));
    } catch (const YAML::Exception& error) {
      misuse(place(error.mark), "this is not valid YAML, or is nested too deeply: ", error.msg);
    }
  }

 private:
  static constexpr io::SizeLimit limit{.mebibytes = 1, .content = "problem file", .remedy = "Name the YAML file"};

  [[nodiscard]] std::string place(const YAML::Mark& mark) const {
    return text(file_.string(), ", line ", std::max(mark.line, 0) + 1, ": ");
  }

  [[nodiscard]] ProblemFiles files_of(const YAML::Node& root) const {
    if (!root.IsMap()) {
      misuse(place(root.Mark()), "this is not a PEtab problem, expected a YAML file with format_version");
    }
    const YAML::Node version = required(root, "format_version");
    if (version.Scalar() != "1" && !version.Scalar().starts_with("1.")) {
      unsupported(place(version.Mark()), "the format_version ", io::shown(version.Scalar()),
                  " is not supported. Save the problem as PEtab 1");
    }
    check_keys(root, {"format_version", "parameter_file", "problems"});
    const YAML::Node problems = required(root, "problems");
    if (!problems.IsSequence() || problems.size() == 0 || !problems[0].IsMap()) {
      misuse(place(problems.Mark()), "problems must be a list, whose entry starts with a dash and names the files");
    }
    const YAML::Node problem = problems[0];
    check_keys(problem,
               {"sbml_files", "condition_files", "observable_files", "measurement_files", "visualization_files"});
    const Paths models = paths(problem, "sbml_files");
    if (problems.size() > 1 || models.size() > 1) {
      unsupported(place(problems.Mark()), "several models or problems in one file are not supported. Give each a file");
    }
    return {models[0], paths(root, "parameter_file"), paths(problem, "condition_files"),
            paths(problem, "observable_files"), paths(problem, "measurement_files")};
  }

  void check_keys(const YAML::Node& map, std::initializer_list<std::string_view> known) const {
    std::set<std::string> seen;
    for (const auto& entry : map) {
      const std::string& key = entry.first.Scalar();
      if (!seen.insert(key).second) misuse(place(entry.first.Mark()), io::shown(key), " comes twice. Remove one");
      const bool is_empty = entry.second.IsNull() || (!entry.second.IsScalar() && entry.second.size() == 0);
      if (!is_empty && std::ranges::find(known, key) == known.end()) {
        unsupported(place(entry.first.Mark()), io::shown(key), " is not supported. Check its spelling, or remove it");
      }
    }
  }

  [[nodiscard]] YAML::Node required(const YAML::Node& map, const char* key) const {
    if (!map[key]) misuse(place(map.Mark()), "the problem has no ", key, ". Add it");
    return map[key];
  }

  [[nodiscard]] Paths paths(const YAML::Node& map, const char* key) const {
    const YAML::Node list = required(map, key);
    Paths found;
    const auto add = [&](const YAML::Node& name) {
      if (name.Scalar().empty()) misuse(place(list.Mark()), key, " must be the name of a file, or a list of names");
      const std::filesystem::path path = file_.parent_path() / name.Scalar();
      if (std::ranges::find(found, path) != found.end()) {
        misuse(place(name.Mark()), key, " names ", io::shown(name.Scalar()), " twice. Remove one");
      }
      found.push_back(path);
    };
    if (!list.IsSequence() || list.size() == 0) {
      add(list);
    } else {
      for (const YAML::Node& name : list) add(name);
    }
    return found;
  }

  std::filesystem::path file_;
};

}  // namespace costate::detail::petab
