// Tables in files: what is reported, and that saving changes nothing but the content.
#include <Eigen/Core>
#include <array>
#include <costate/io.hpp>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <fcntl.h>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <random>
#include <sstream>
#include <string>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/xattr.h>
#endif

#include "support/catch.hpp"

namespace {

namespace fs = std::filesystem;
using costate::read_table;
using costate::write_table;
using Eigen::MatrixXd;

constexpr uid_t nobody = 65534;
constexpr const char* saved = "\"x\"\n2\n";

void save(const fs::path& file) { write_table(file, {"x"}, MatrixXd{{2}}); }

struct stat status_of(const fs::path& file) {
  struct stat result {};
  REQUIRE(stat(file.c_str(), &result) == 0);
  return result;
}

std::string content_of(const fs::path& file) {
  std::ostringstream content;
  content << std::ifstream(file).rdbuf();
  return content.str();
}

struct Folder {
  Folder() { fs::create_directory(path); }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() {
    fs::permissions(path, fs::perms::owner_all);
    fs::remove_all(path);
  }

  [[nodiscard]] fs::path file_with(const std::string& content) const {
    std::ofstream(path / "data.csv") << content;
    return path / "data.csv";
  }

  [[nodiscard]] auto entries() const { return std::distance(fs::directory_iterator(path), {}); }

  fs::path path = fs::temp_directory_path() / ("costate_io_" + std::to_string(std::random_device()()));
};

// Makes writes fail as on a full disk.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(rlim_t bytes) {
    getrlimit(RLIMIT_FSIZE, &old_);
    const rlimit limit = {bytes, old_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  FileSizeLimit(const FileSizeLimit&) = delete;
  FileSizeLimit& operator=(const FileSizeLimit&) = delete;
  ~FileSizeLimit() {
    setrlimit(RLIMIT_FSIZE, &old_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  rlimit old_{};
  void (*handler_)(int) = std::signal(SIGXFSZ, SIG_IGN);
};

// Permissions do not bind root, so root acts as another user while this lives.
class OrdinaryUser {
 public:
  OrdinaryUser() : was_root_(geteuid() == 0 && seteuid(nobody) == 0) {}
  OrdinaryUser(const OrdinaryUser&) = delete;
  OrdinaryUser& operator=(const OrdinaryUser&) = delete;
  ~OrdinaryUser() {
    if (was_root_ && seteuid(0) != 0) std::abort();
  }

 private:
  bool was_root_;
};

void save_too_much(const fs::path& file) {
  const FileSizeLimit limit(100);
  write_table(file, {"x"}, MatrixXd::Ones(1000, 1));
}

}  // namespace

TEST_CASE("a table file that cannot be read or written is named", "[io]") {
  const Folder folder;
  const fs::path file = folder.path / "data.csv";
  CHECK_THROWS_WITH(read_table(file, {"x"}), contains("data.csv: cannot open"));
  CHECK_THROWS_WITH(read_table(folder.path, {"x"}), contains("is a directory"));
  CHECK_THROWS_WITH(write_table(folder.path, {"x"}, MatrixXd{{1}}), contains("cannot write"));
  CHECK_THROWS_WITH(write_table(folder.path / "no" / "a.csv", {"x"}, MatrixXd{{1}}), contains("a.csv: cannot write"));
  std::ofstream(file) << "x\none\n";
  CHECK_THROWS_WITH(read_table(file, {"x"}), contains("data.csv, line 2, column 1"));
  fs::resize_file(file, (std::uintmax_t{128} << 20) + 1);
  CHECK_THROWS_WITH(read_table(file, {"x"}), contains("limit of 128 MiB"));
}

TEST_CASE("a table file is replaced whole or not at all", "[io]") {
  const Folder folder;
  const fs::path file = folder.file_with("old");
  const fs::perms permissions = fs::perms::owner_read | fs::perms::owner_write | fs::perms::group_read;
  fs::permissions(file, permissions);
  std::ifstream reader(file);

  CHECK_THROWS_WITH(save_too_much(file), contains("cannot write"));
  CHECK(content_of(file) == "old");
  save(file);
  CHECK(content_of(file) == saved);
  CHECK(fs::status(file).permissions() == permissions);
  CHECK(folder.entries() == 1);
  CHECK(std::string(std::istreambuf_iterator<char>(reader), {}) == "old");
}

TEST_CASE("saving keeps symbolic links, also to a file that does not exist yet", "[io]") {
  const Folder folder;
  fs::create_directory(folder.path / "below");
  fs::create_symlink("below/second", folder.path / "first");
  fs::create_symlink("../data.csv", folder.path / "below/second");
  for (const double value : {1, 2}) {
    write_table(folder.path / "first", {"x"}, MatrixXd{{value}});
    CHECK(fs::is_symlink(folder.path / "first"));
    CHECK(fs::is_symlink(folder.path / "below/second"));
    CHECK(read_table(folder.path / "data.csv", {"x"})(0, 0) == value);
  }
  fs::create_symlink("loop", folder.path / "loop");
  CHECK_THROWS_WITH(save(folder.path / "loop"), contains("cannot write"));
  CHECK(fs::is_symlink(folder.path / "loop"));
}

TEST_CASE("saving keeps hard links", "[io]") {
  const std::string old(GENERATE(0U, 3U, 6U, 5000U), 'o');
  const Folder folder;
  const fs::path file = folder.file_with(old);
  fs::create_hard_link(file, folder.path / "twin");
  CHECK_THROWS_WITH(save_too_much(file), contains("cannot write"));
  CHECK(content_of(file) == old);
  save(file);
  CHECK(content_of(folder.path / "twin") == saved);
  CHECK(folder.entries() == 2);
}

TEST_CASE("a writable file in a read-only folder is saved, and a read-only file is not", "[io]") {
  const OrdinaryUser user;
  if (geteuid() == 0) SKIP("root cannot act as another user here");
  const std::string old(GENERATE(0U, 3U, 5000U), 'o');
  const Folder folder;
  const fs::path file = folder.file_with(old);
  fs::permissions(folder.path, fs::perms::owner_read | fs::perms::owner_exec);
  CHECK_THROWS_WITH(save_too_much(file), contains("cannot write"));
  CHECK(content_of(file) == old);
  save(file);
  CHECK(content_of(file) == saved);
  CHECK_THROWS_WITH(save(folder.path / "new.csv"), contains("Permission denied"));

  fs::permissions(folder.path, fs::perms::owner_all);
  fs::permissions(file, fs::perms::owner_read);
  CHECK_THROWS_WITH(write_table(file, {"y"}, MatrixXd{{3}}), contains("Permission denied"));
  CHECK(content_of(file) == saved);
}

TEST_CASE("saving keeps the owner of another user's file", "[io]") {
  const Folder folder;
  const fs::path file = folder.file_with("old");
  constexpr uid_t owner = 4321;
  if (chown(file.c_str(), owner, owner) != 0) SKIP("only root can give a file away");
  fs::permissions(folder.path, fs::perms::all);
  fs::permissions(file, fs::perms::all);
  save(file);
  CHECK(content_of(file) == saved);
  {
    const OrdinaryUser user;
    write_table(file, {"x"}, MatrixXd{{3}});
  }
  CHECK(read_table(file, {"x"})(0, 0) == 3);
  CHECK(status_of(file).st_uid == owner);
  CHECK(status_of(file).st_gid == owner);
  CHECK(folder.entries() == 1);
}

#ifdef __linux__
TEST_CASE("saving keeps extended attributes", "[io]") {
  const Folder folder;
  const fs::path file = folder.file_with("old");
  if (setxattr(file.c_str(), "user.origin", "lab", 3, 0) != 0) SKIP("the file system has no extended attributes");
  save(file);
  std::array<char, 8> value{};
  CHECK(getxattr(file.c_str(), "user.origin", value.data(), value.size()) == 3);
  CHECK(std::string(value.data()) == "lab");
  CHECK(content_of(file) == saved);
}
#endif

TEST_CASE("a table sent to an open descriptor takes its place among the other output", "[io]") {
  const Folder folder;
  const fs::path log = folder.file_with("old\n");
  const int mode = GENERATE(O_APPEND, O_TRUNC);  // as by >> and by > in a shell
  const int descriptor = open(log.c_str(), O_WRONLY | mode);
  fs::create_symlink("/dev/fd/" + std::to_string(descriptor), folder.path / "stdout");
  CHECK(write(descriptor, "before\n", 7) == 7);
  save(folder.path / "stdout");
  CHECK(write(descriptor, "after\n", 6) == 6);
  close(descriptor);
  CHECK(content_of(log) == std::string(mode == O_APPEND ? "old\n" : "") + "before\n" + saved + "after\n");
  CHECK_THROWS_WITH(save(folder.path / "stdout"), contains("cannot write"));
}

TEST_CASE("a named pipe is written to and stays a pipe", "[io]") {
  const Folder folder;
  const fs::path pipe = folder.path / "pipe";
  REQUIRE(mkfifo(pipe.c_str(), 0600) == 0);
  const int reader = open(pipe.c_str(), O_RDONLY | O_NONBLOCK);
  save(pipe);
  std::array<char, 16> received{};
  CHECK(read(reader, received.data(), received.size()) == 6);
  close(reader);
  CHECK(std::string(received.data()) == saved);
  CHECK(fs::is_fifo(pipe));
}
