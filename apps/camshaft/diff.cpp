#include "views.h"

namespace cli {
namespace {

using Reasons = std::vector<std::string>;

std::vector<std::string> keys_of_either(const Json& a, const Json& b) {
  Json both = a;
  both.update(b);
  std::vector<std::string> keys;
  for (const auto& [key, value] : both.items()) keys.push_back(key);
  return keys;
}

void compare_value(const std::string& what, const Json& a, const Json& b, Reasons& reasons) {
  const auto spelt = [](const Json& value) { return value.is_null() ? "not set" : plain(value); };
  if (a != b) reasons.push_back(text("{} is {} in A and {} in B", what, spelt(a), spelt(b)));
}

void compare_table(const std::string& what, const Json& a, const Json& b, Reasons& reasons) {
  for (const std::string& key : keys_of_either(a, b)) {
    compare_value(what + " " + key, a.value(key, Json()), b.value(key, Json()), reasons);
  }
}

void compare_weights(const Json& a, const Json& b, Reasons& reasons) {
  const auto by_type = [](const Json& plan) {
    std::vector<std::string> parts;
    for (const auto& [type, bytes] : plan["weight_bytes_by_dtype"].items())
      parts.push_back(bytes_text(bytes) + " of " + type);
    return parts.empty() ? "none" : joined(parts);
  };
  if (a["weight_bytes_by_dtype"] != b["weight_bytes_by_dtype"]) {
    reasons.push_back(text("the weights are {} in A, and {} in B", by_type(a), by_type(b)));
  } else if (a["checksums"]["weights"] != b["checksums"]["weights"]) {
    reasons.emplace_back("the weights have the same size but other values");
  }
}

void compare_kernels(const Json& a, const Json& b, Reasons& reasons) {
  if (a.size() != b.size()) return reasons.push_back(text("A runs {} kernels and B runs {}", a.size(), b.size()));
  std::vector<size_t> changed;
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i]["tactic"] != b[i]["tactic"] || a[i]["precision"] != b[i]["precision"]) changed.push_back(i);
  }
  if (changed.empty()) return;
  const auto choice = [&](const Json& kernels) {
    return text("{} ({})", plain(kernels[changed[0]]["tactic"]), plain(kernels[changed[0]]["precision"]));
  };
  reasons.push_back(text("{} of {} kernels use another tactic or precision; the first, for {}, is {} in A and {} in B",
                         changed.size(), a.size(), nodes_of(a[changed[0]]), choice(a), choice(b)));
}

void compare_programs(const Json& a, const Json& b, Reasons& reasons) {
  for (const Json& first : a["programs"]) {
    for (const Json& second : b["programs"]) {
      if (first["target"] != second["target"] || !first.contains("nvrtc") || !second.contains("nvrtc")) continue;
      const std::string target = first["target"];
      compare_value("the NVRTC for " + target, first["nvrtc"], second["nvrtc"], reasons);
      compare_value("the number of cubins for " + target, first["cubin_count"], second["cubin_count"], reasons);
    }
  }
  compare_kernels(a["kernels"], b["kernels"], reasons);
}

}  // namespace

Json differences(const Json& a, const Json& b) {
  Reasons reasons;
  if (a["model_hash"] != b["model_hash"]) reasons.emplace_back("they were built from different model files");
  compare_value("the camshaft release", a["release"], b["release"], reasons);
  compare_table("the option", a["options"], b["options"], reasons);
  compare_value("the target", joined(a["targets"]), joined(b["targets"]), reasons);
  compare_table("the metadata", a["metadata"], b["metadata"], reasons);
  compare_value("the wrapper", a.value("wrapper", Json()), b.value("wrapper", Json()), reasons);
  const bool were_built_alike = reasons.empty();
  compare_weights(a, b, reasons);
  compare_programs(a, b, reasons);
  if (were_built_alike && a["checksums"] != b["checksums"]) {
    reasons.emplace_back(
        a["checksums"]["graph"] != b["checksums"]["graph"] || a["checksums"]["weights"] != b["checksums"]["weights"]
            ? "the model and the options are the same, so the samples or the calibration differed"
            : "the model and the options are the same, so timing chose other kernels; builds that share "
              "a --timing-cache give the same bytes");
  }
  Json size = Json::object();
  for (const std::string& part : keys_of_either(a["size"], b["size"])) {
    size[part] = Json::array({a["size"].value(part, int64_t{0}), b["size"].value(part, int64_t{0})});
  }
  size["file"] = Json::array({file_bytes(a), file_bytes(b)});
  return {{"same", reasons.empty()}, {"size", size}, {"reasons", reasons}};
}

}  // namespace cli
