#include <algorithm>

#include "views.h"

namespace cli {
namespace {

constexpr int kBoxWidth = 190;
constexpr int kBoxHeight = 44;
constexpr int kColumnPitch = 226;
constexpr int kRowPitch = 66;
constexpr int kMargin = 36;
constexpr size_t kLongestLabel = 24;

constexpr std::string_view kStyle = R"(
:root { color-scheme: light dark; --paper: #fff; --ink: #1c2430; --faint: #5f6b7a; --line: #d9dee5; --card: #f5f7fa; }
@media (prefers-color-scheme: dark) {
  :root { --paper: #14181e; --ink: #e4e8ee; --faint: #9aa5b3; --line: #343c48; --card: #1d232c; }
}
body { margin: 0 auto; padding: 24px; max-width: 1500px; background: var(--paper); color: var(--ink);
       font: 14px/1.45 system-ui, sans-serif; }
h1 { margin: 0; font-size: 24px; overflow-wrap: anywhere; }
h2 { margin: 28px 0 8px; font-size: 16px; }
p, th, small, summary { color: var(--faint); }
table { border-collapse: collapse; width: 100%; }
th, td { padding: 4px 14px 4px 0; border-bottom: 1px solid var(--line); text-align: left; vertical-align: top; }
th { font-weight: 500; white-space: nowrap; }
td.l:last-child { overflow-wrap: anywhere; min-width: 14em; }
.pane td:last-child { overflow-wrap: anywhere; }
.r { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums; }
section { min-width: 0; overflow-x: auto; }
.pair { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(480px, 100%), 1fr)); gap: 0 40px; }
.kernels { display: grid; grid-template-columns: fit-content(40%) 1fr; gap: 24px; }
@media (max-width: 900px) { .kernels { grid-template-columns: 100%; } }
.pane { max-height: 85vh; overflow: auto; border: 1px solid var(--line); border-radius: 6px; padding: 0 12px; }
.pane th { position: sticky; top: 0; background: var(--paper); }
tr { scroll-margin-top: 40px; }
tr:target { background: #f2b13433; }
summary { cursor: pointer; }
.bar { display: flex; height: 20px; margin-bottom: 8px; border-radius: 4px; overflow: hidden; }
.bar span { min-width: 1px; background: #8b96a5; border-right: 1px solid var(--paper); }
.bar .weights { background: #3f7fd9; } .bar .graph { background: #2fa36b; } .bar .program { background: #e08a1e; }
svg { max-width: 100%; }
svg path { fill: none; stroke: var(--faint); } svg marker path { fill: var(--faint); stroke: none; }
svg .box { fill: var(--card); stroke: #8b96a5; stroke-width: 1.5; }
svg .fp16, svg .bf16 { stroke: #3f7fd9; } svg .int8, svg .fp8 { stroke: #2fa36b; } svg .tf32 { stroke: #a061d1; }
svg a:hover .box { stroke-width: 3; }
svg .heat { fill: #e08a1e; }
svg text { fill: var(--ink); font-size: 12px; } svg .detail { fill: var(--faint); font-size: 11px; }
)";

std::string escaped(std::string_view raw) {
  std::string result;
  for (const char c : raw) {
    const bool is_special = std::string_view("&<>\"'").find(c) != std::string_view::npos;
    result += is_special ? text("&#{};", static_cast<int>(c)) : std::string(1, c);
  }
  return result;
}

std::string section(const std::string& title, const std::vector<Row>& rows, std::string_view alignments,
                    const std::string& above = "", bool has_heading = true) {
  std::string html = text("<section><h2>{}</h2>{}<table>\n", title, above);
  for (const Row& row : rows) {
    const char* tag = has_heading && &row == rows.data() ? "th" : "td";
    html += "<tr>";
    for (size_t i = 0; i < row.size(); ++i)
      html += text("<{0} class={1}>{2}</{0}>", tag, alignments[i], escaped(row[i]));
    html += "</tr>\n";
  }
  return html + "</table></section>\n";
}

std::string size_bar(const Json& plan) {
  std::string html = "<div class=bar>";
  for (const auto& [part, bytes] : plan["size"].items()) {
    html += text(R"(<span class="{}" style="flex:{}" title="{}: {}"></span>)", escaped(part.substr(0, part.find('_'))),
                 plain(bytes), escaped(part), bytes_text(bytes));
  }
  return html + "</div>";
}

// ---- The graph

struct Place {
  int row = 0, column = 0;

  int left() const { return kMargin + column * kColumnPitch; }
  int top() const { return kMargin / 2 + row * kRowPitch; }
};

std::vector<size_t> sources_of(const Json& kernels, size_t kernel) {
  std::vector<size_t> sources = kernels[kernel]["after"];
  std::erase_if(sources, [&](size_t source) { return source >= kernel; });
  return sources;
}

// Each kernel goes below all that it reads, in the first row with room. One that reads only inputs and constants waits
// until its first reader needs it, so that its edge is short.
std::vector<Place> lay_out(const Json& kernels) {
  constexpr int kMostColumns = 3;
  std::vector<Place> places(kernels.size());
  std::vector<bool> is_placed(kernels.size());
  std::vector<int> filled(kernels.size() + 1);
  const auto place = [&](size_t kernel, int row) {
    while (filled[row] == kMostColumns) ++row;
    places[kernel] = {row, filled[row]++};
    is_placed[kernel] = true;
  };
  for (size_t kernel = 0; kernel < kernels.size(); ++kernel) {
    const std::vector<size_t> sources = sources_of(kernels, kernel);
    if (sources.empty()) continue;
    int above = 0;
    for (const size_t source : sources) above = std::max(above, places[source].row);
    for (const size_t source : sources) {
      if (!is_placed[source]) place(source, above);
    }
    for (const size_t source : sources) above = std::max(above, places[source].row);
    place(kernel, above + 1);
  }
  for (size_t kernel = 0; kernel < kernels.size(); ++kernel) {
    if (!is_placed[kernel]) place(kernel, 0);
  }
  return places;
}

// An edge that skips rows runs down the gap beside its column, so that it crosses no box.
std::string edge(const Place& from, const Place& to) {
  const int start_x = from.left() + kBoxWidth / 2;
  const int start_y = from.top() + kBoxHeight;
  const int end_x = to.left() + kBoxWidth / 2;
  const int half_gap = (kRowPitch - kBoxHeight) / 2;
  const int gutter = from.left() - 8 - from.row % 4 * 6;
  const std::string detour = to.row == from.row + 1 ? "" : text("H{} V{} ", gutter, to.top() - half_gap - 1);
  return text("<path d=\"M{} {} v{} {}H{} V{}\" marker-end=\"url(#tip)\"/>\n", start_x, start_y,
              detour.empty() ? half_gap - 1 : half_gap / 2, detour, end_x, to.top() - 1);
}

std::string box(const Json& kernel, size_t index, const Place& place, double longest_us) {
  const std::string name = kernel["name"];
  const std::string precision = escaped(plain(kernel["precision"]));
  const double us = kernel.value("microseconds", 0.0);
  const std::string time = kernel.contains("microseconds") ? text(" · {:.1f} µs", us) : "";
  return text(R"svg(<a href="#k{}"><g transform="translate({},{})"><title>{}</title>)svg"
              R"(<rect class="box {}" width="{}" height="{}" rx="5"/>)"
              R"(<rect class="heat" x="8" y="37" width="{:.1f}" height="3"/>)"
              R"(<text x="8" y="16">{}</text><text class="detail" x="8" y="31">#{} · {}{}</text></g></a>)"
              "\n",
              index, place.left(), place.top(), escaped(name + "\n" + joined(kernel["nodes"], "\n")), precision,
              kBoxWidth, kBoxHeight, (kBoxWidth - 16) * us / longest_us,
              escaped(name.size() > kLongestLabel ? name.substr(0, kLongestLabel - 1) + "…" : name), index, precision,
              time);
}

std::string graph(const Json& kernels) {
  const std::vector<Place> places = lay_out(kernels);
  Place corner;
  double longest_us = 1e-9;
  for (size_t i = 0; i < places.size(); ++i) {
    corner = {std::max(corner.row, places[i].row), std::max(corner.column, places[i].column)};
    longest_us = std::max(longest_us, kernels[i].value("microseconds", 0.0));
  }
  std::string svg = text(R"(<svg width="{0}" viewBox="0 0 {0} {1}" aria-label="The fused graph">)"
                         R"(<marker id="tip" markerWidth="6" markerHeight="6" refX="5" refY="3" orient="auto">)"
                         R"(<path d="M0 0 L6 3 L0 6 z"/></marker>)",
                         corner.left() + kBoxWidth + kMargin / 2, corner.top() + kRowPitch);
  for (size_t i = 0; i < places.size(); ++i) {
    for (const size_t source : sources_of(kernels, i)) svg += edge(places[source], places[i]);
  }
  for (size_t i = 0; i < places.size(); ++i) svg += box(kernels[i], i, places[i], longest_us);
  return svg + "</svg>";
}

// ---- The kernels' table

std::string node_list(const Json& kernel) {
  constexpr size_t kMostUnfolded = 4;
  std::vector<std::string> lines;
  for (size_t i = 0; i < kernel["nodes"].size(); ++i) {
    lines.push_back(
        text("{} <small>{}</small>", escaped(plain(kernel["nodes"][i])), escaped(plain(kernel["op_types"][i]))));
  }
  if (lines.size() <= kMostUnfolded) return joined(lines, "<br>");
  const std::string first = lines[0];
  lines.erase(lines.begin());
  return text("{}<details><summary>{} more</summary>{}</details>", first, lines.size(), joined(lines, "<br>"));
}

std::string kernel_table(const Json& kernels) {
  std::string html =
      "<table><tr><th class=r>#</th><th>kernel and tactic</th><th>precision</th><th class=r>µs</th>"
      "<th class=r>share</th><th class=r>roofline</th><th>ONNX nodes</th></tr>\n";
  for (size_t i = 0; i < kernels.size(); ++i) {
    const Json& kernel = kernels[i];
    const auto number = [&](const char* key, double scale, const char* unit) {
      return kernel.value(key, Json()).is_null() ? "–" : text("{:.1f}{}", kernel[key].get<double>() * scale, unit);
    };
    html += text(
        "<tr id=k{0}><td class=r>{0}</td><td>{1}<br><small>{2}</small></td><td>{3}<br><small>{4}</small></td>"
        "<td class=r>{5}</td><td class=r>{6}</td><td class=r>{7}</td><td>{8}</td></tr>\n",
        i, escaped(plain(kernel["name"])), escaped(plain(kernel["tactic"])), escaped(plain(kernel["precision"])),
        escaped(kernel.value("kept_wide", "")), number("microseconds", 1, ""), number("share", 100, "%"),
        number("roofline", 100, "%"), node_list(kernel));
  }
  return html + "</table>";
}

std::string timing_sentence(const Json& kernels, const std::string& timed_on) {
  if (timed_on.empty()) return "They were not timed: write this page on a machine that the plan was built for.";
  double total_us = 0;
  for (const Json& kernel : kernels) total_us += kernel.value("microseconds", 0.0);
  return text("Timed one by one at the opt shapes on {}, they take {:.3f} ms. The orange bars compare their times.",
              escaped(timed_on), total_us / 1e3);
}

}  // namespace

std::string html_page(const Json& plan, const std::string& title, const std::string& timed_on) {
  const Json& kernels = plan["kernels"];
  std::string html = text(
      "<!doctype html>\n<html lang=en><head><meta charset=utf-8>\n"
      "<meta name=viewport content=\"width=device-width, "
      "initial-scale=1\">\n<title>{0}</title><style>{1}</style></head>\n"
      "<body><h1>{0}</h1><p>A camshaft plan of {2} for {3}.</p>\n",
      escaped(title), kStyle, bytes_text(file_bytes(plan)), escaped(joined(plan["targets"])));
  html += "<div class=pair>" + section("Inputs and outputs", tensor_rows(plan), "lllll") +
          section("Build", fact_rows(plan), "ll", "", /*has_heading=*/false) +
          section("Size of the file", size_rows(plan), "lrrr", size_bar(plan)) +
          section("Device memory, with one context", memory_rows(plan), "lrlrrrr") + "</div>\n";
  html += text("<h2>The fused graph</h2><p>{} kernels. {} Click a box to find its row.</p>\n", kernels.size(),
               timing_sentence(kernels, timed_on));
  html += text("<div class=kernels><div class=pane>{}</div><div class=pane>{}</div></div>\n", graph(kernels),
               kernel_table(kernels));
  return html + section("Largest weights", weight_rows(plan), "rlll") + "</body></html>\n";
}

}  // namespace cli
