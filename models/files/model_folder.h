#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace netlap {

/// An export as Optimum writes it and model hubs publish it: settings in JSON files, and networks
/// beside them or under onnx/. A network's name is its role, such as "encoder_model", and perhaps a
/// variant, such as "_quantized".
class ModelFolder {
 public:
  using Path = std::filesystem::path;

  /// `path` is the folder, or one of its networks, whose variant is then preferred for all roles.
  /// Throws an InputError if there is no network.
  explicit ModelFolder(Path path);

  const Path& path() const { return path_; }
  bool is_named_file() const { return !named_.empty(); }
  /// The role of the network that was named; empty if none was, or if its name has no role.
  std::string_view named_role() const;

  /// The preferred variant, or else the plain one, or else the only one.
  std::optional<Path> network(std::string_view role) const;
  /// For an export of one network: the one that was named, or "model", or the only one.
  Path single_network() const;

  std::optional<Path> find(std::string_view name) const;
  /// Throws an InputError that says that the file is missing and what it would hold.
  Path need(std::string_view name, std::string_view content) const;

 private:
  Path path_;
  Path named_;
  std::vector<Path> folders_;
  std::vector<Path> networks_;
};

}  // namespace netlap
