#include "models/files/model_folder.h"

#include <algorithm>
#include <array>

#include "models/files/file_kind.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

namespace fs = std::filesystem;

std::string_view role_of(const fs::path& network) {
  // A role that begins another comes after it.
  constexpr std::array<std::string_view, 5> kRoles = {
      "encoder_model", "decoder_model_merged", "decoder_model", "decoder_with_past_model", "model"};
  for (const std::string_view role : kRoles) {
    if (network.stem().string().starts_with(role)) return role;
  }
  return "";
}

std::string variant_of(const fs::path& network) {
  return network.stem().string().substr(role_of(network).size());
}

[[noreturn]] void refuse_several(const fs::path& folder, const std::vector<fs::path>& networks) {
  fail("{} holds {}; name one of these files in place of the folder", folder.string(),
       join(networks, ", ", [&](const fs::path& path) { return path.filename().string(); }));
}

}  // namespace

ModelFolder::ModelFolder(Path path) : path_(std::move(path)) {
  if (!fs::exists(path_)) fail("there is no folder or file {}", path_.string());
  if (!fs::is_directory(path_)) {
    named_ = path_;
    if (extension_of(named_) != ".onnx") {
      fail("expected a model's folder or an .onnx file, but found {}", named_.string());
    }
    path_ = named_.has_parent_path() ? named_.parent_path() : ".";
  }
  folders_ = {path_};
  if (fs::is_directory(path_ / "onnx")) folders_.push_back(path_ / "onnx");
  for (const Path& folder : folders_) {
    const auto first = std::ssize(networks_);
    for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
      const bool is_hidden = entry.path().filename().string().starts_with('.');
      if (extension_of(entry.path()) == ".onnx" && !is_hidden) networks_.push_back(entry.path());
    }
    std::sort(networks_.begin() + first, networks_.end());
  }
  if (networks_.empty()) {
    fail(
        "{} holds no .onnx file, at the top or under onnx/; `optimum-cli export onnx --model NAME "
        "FOLDER` exports a model of transformers",
        path_.string());
  }
  if (fs::canonical(path_).filename() == "onnx") folders_.push_back(path_ / "..");
}

std::string_view ModelFolder::named_role() const { return role_of(named_); }

std::optional<fs::path> ModelFolder::network(std::string_view role) const {
  std::vector<Path> found = networks_;
  std::erase_if(found, [&](const Path& path) { return role_of(path) != role; });
  if (found.empty()) return std::nullopt;
  for (const std::string& variant : {variant_of(named_), std::string()}) {
    if (const auto match = std::ranges::find(found, variant, variant_of); match != found.end()) {
      return *match;
    }
  }
  if (found.size() > 1) refuse_several(path_, found);
  return found[0];
}

fs::path ModelFolder::single_network() const {
  if (!named_.empty()) return named_;
  if (const std::optional<Path> model = network("model")) return *model;
  if (networks_.size() > 1) refuse_several(path_, networks_);
  return networks_[0];
}

std::optional<fs::path> ModelFolder::find(std::string_view name) const {
  for (const Path& folder : folders_) {
    if (fs::exists(folder / name)) return folder / name;
  }
  return std::nullopt;
}

fs::path ModelFolder::need(std::string_view name, std::string_view content) const {
  const std::optional<Path> found = find(name);
  if (!found) fail("{} lacks {}, which holds {}", path_.string(), name, content);
  return *found;
}

}  // namespace netlap
