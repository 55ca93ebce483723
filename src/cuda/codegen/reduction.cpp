#include "cuda/codegen/reduction.h"

#include <algorithm>
#include <deque>
#include <map>
#include <utility>

#include "cuda/codegen/loop_nest.h"

namespace cam::cuda {
namespace {

using lower::Expr;
using lower::Region;
using Split = RowLayout::Split;
using Pass = std::vector<ExprId>;

bool gives_place(const Expr& expr) {
  return expr.reduction == ir::Reduction::kArgMin || expr.reduction == ir::Reduction::kArgMax;
}

class ReductionWriter {
 public:
  ReductionWriter(const Region& region, const std::vector<lower::Buffer>& buffers, const RowLayout& layout)
      : region_(region),
        buffers_(buffers),
        layout_(layout),
        passes_(passes_of(region)),
        outer_(region.axes.begin(), region.axes.begin() + region.outer_axes()),
        inner_(region.axes.begin() + region.outer_axes(), region.axes.end()),
        has_wide_places_(needs_64_bits(ir::element_count(inner_))) {
    Dim& vector_axis = layout.across_rows ? outer_.back() : inner_.back();
    vector_axis = ir::floor_div(vector_axis, layout.width);
  }

  Dim scratch_bytes(int pass) const { return ir::element_count(outer_) * layout_.parts * totals_bytes(pass); }

  // Launch number `stage` of a split into launches, or else the only one.
  Launch write(int stage) {
    const auto pass_count = static_cast<int>(passes_.size());
    const bool is_staged = layout_.split == Split::kLaunches;
    const bool stores = !is_staged || stage == pass_count;
    const auto is_inner = [&](const lower::Store& store) { return is_stored_at_inner_points(region_, store); };
    const bool has_inner_stores = std::ranges::any_of(region_.stores, is_inner);
    parts_ = is_staged && stores && !has_inner_stores ? 1 : layout_.parts;

    open();
    for (int pass = 0; pass < pass_count && (!is_staged || pass <= stage); ++pass) {
      source_.line("Totals{0} totals_{0};", pass);
      if (is_staged && pass < stage) {
        gather_parts(pass);
      } else {
        sweep([&](std::deque<Step>& steps) { accumulate(pass, steps); });
      }
      combine(pass);
      if (pass == stage && is_staged)
        source_.line("if (has_row && member == 0) {}[part] = totals_{};", parts_of(pass), pass);
    }
    if (stores && has_inner_stores) sweep([&](std::deque<Step>& steps) { store_inner(steps); });
    if (stores && !std::ranges::all_of(region_.stores, is_inner)) store_outer();
    source_.line("}}");

    Launch launch = source_.finish("reduce");
    launch.grid[0] = ir::ceil_div(ir::element_count(outer_), layout_.rows) * parts_;
    launch.threads = layout_.threads();
    launch.cluster[0] = layout_.split == Split::kCluster ? parts_ : 1;
    launch.shared_bytes = shared_bytes_;
    return launch;
  }

 private:
  // One vector of a thread's share.
  struct Step {
    Emitter emitter;
    std::string vector, valid;
  };

  int totals_per_reduction() const { return layout_.across_rows ? layout_.width : 1; }

  // No less than the size of the struct, and a multiple of its alignment.
  int totals_bytes(int pass) const {
    int64_t bytes = 0;
    for (const ExprId id : passes_[pass]) {
      const Expr& expr = region_.exprs[id];
      const int each = gives_place(expr) ? 16 : std::max(byte_size(compute_type(expr.type)), 4);
      bytes += round_up(int64_t{each} * totals_per_reduction(), 8);
    }
    return static_cast<int>(round_up(bytes, 16));
  }

  std::string total_type(const Expr& expr) const {
    constexpr std::string_view kNames[] = {"SumOf", "ProductOf", "MinOf", "MaxOf", "ArgMinOf", "ArgMaxOf"};
    const std::string_view name = kNames[static_cast<int>(expr.reduction)];
    if (!gives_place(expr)) return str("{}<{}>", name, value_type_name(expr.type));
    return str("{}<{}, {}>", name, value_type_name(region_.exprs[expr.arguments[0]].type),
               has_wide_places_ ? "i64" : "int");
  }

  void define_totals(int pass) {
    source_.line("struct Totals{} {{", pass);
    for (const ExprId id : passes_[pass]) {
      source_.line("Several<{}, {}> of_{};", total_type(region_.exprs[id]), totals_per_reduction(), id);
    }
    source_.line("CAM_DEVICE void merge(const Totals{}& other) {{", pass);
    for (const ExprId id : passes_[pass]) source_.line("of_{0}.merge(other.of_{0});", id);
    source_.line("}}");
    source_.line("}};");
  }

  void open() {
    source_.include("reduce.cuh");
    source_.line("using Team = RowTeam<{}, {}, {}>;", layout_.high, layout_.rows, layout_.low);
    for (int pass = 0; pass < std::ssize(passes_); ++pass) define_totals(pass);
    source_.open_kernel("reduce", layout_.threads(), std::max(512 / layout_.threads(), 1));
    if (layout_.split == Split::kCluster) {
      source_.line("open_exchanges({});", passes_.size());
      reserve_shared(8 * static_cast<int>(passes_.size()));
    }
    const Dim rows = ir::element_count(outer_);
    source_.line("const int member = Team::member(), part = (u32)block_x() % {};", parts_);
    source_.line("const auto row = (int)((u32)block_x() / {}) * {}{} + Team::row();", parts_, layout_.rows,
                 needs_64_bits(rows + layout_.rows) ? "LL" : "");
    const bool is_whole = common_width(layout_.rows, {rows}) == layout_.rows;
    source_.line("const bool has_row = {};", is_whole ? "true" : "row < " + source_.index(rows));
    source_.line("const {} first = part * {} + member;", has_wide_places_ ? "i64" : "int", layout_.members());
    row_ = split_index(source_, source_.variable("row", rows), outer_);
    if (layout_.across_rows) row_.back() = row_.back() * layout_.width;

    if (layout_.in_registers) held_ = declare_steps("first");
    if (layout_.loads_first) evaluate(held_, constant_loads(region_, buffers_));
    source_.line("wait_for_dependencies();");
    if (layout_.loads_first) evaluate(held_, independent_loads());
  }

  std::vector<ExprId> independent_loads() const {
    std::vector<ExprId> loads;
    for (ExprId id = 0; id < std::ssize(region_.exprs); ++id) {
      if (region_.exprs[id].kind == Expr::Kind::kLoad && operands_of(region_, id).empty()) loads.push_back(id);
    }
    return loads;
  }

  static void evaluate(std::deque<Step>& steps, const std::vector<ExprId>& ids) {
    for (Step& step : steps) {
      for (const ExprId id : ids) step.emitter.value(id);
    }
  }

  // All of a sweep's loads are issued before the first is used.
  void load_for(std::deque<Step>& steps, const std::vector<ExprId>& roots) const {
    std::vector<bool> needed(region_.exprs.size());
    for (const ExprId id : roots) needed[id] = true;
    for (auto id = static_cast<ExprId>(needed.size()) - 1; id >= 0; --id) {
      if (!needed[id] || region_.exprs[id].kind == Expr::Kind::kReduce) continue;
      for (const ExprId operand : operands_of(region_, id)) needed[operand] = true;
    }
    std::vector<ExprId> loads = independent_loads();
    std::erase_if(loads, [&](ExprId id) { return !needed[id]; });
    evaluate(steps, loads);
  }

  std::deque<Step> declare_steps(std::string_view start) {
    const Dim vectors = ir::element_count(inner_);
    const int stride = layout_.members() * parts_;
    std::deque<Step> steps;
    for (int step = 0; step < layout_.steps; ++step) {
      const std::string vector = source_.fresh_name("vector");
      const std::string valid = source_.fresh_name("valid");
      source_.line("const auto {} = {} + {};", vector, start, step * stride);
      const bool is_inside = layout_.in_registers
                                 ? vectors.range().min >= (step + 1) * stride
                                 : step == 0 || vectors.known_multiple() % (layout_.steps * stride) == 0;
      source_.line("const bool {} = has_row{};", valid,
                   is_inside ? "" : str(" && {} < {}", vector, source_.index(vectors)));
      std::vector<Dim> place = split_index(source_, source_.variable(vector, vectors), inner_);
      if (!layout_.across_rows) place.back() = place.back() * layout_.width;
      place.insert(place.begin(), row_.begin(), row_.end());
      const int axis = (layout_.across_rows ? region_.outer_axes() : static_cast<int>(place.size())) - 1;
      steps.push_back({Emitter(source_, region_, {std::move(place), axis, layout_.width, valid}), vector, valid});
    }
    return steps;
  }

  void define_results(Emitter& emitter, int width) const {
    for (const auto& [id, lanes] : results_) emitter.define(id, layout_.across_rows ? lanes : Lanes(width, lanes[0]));
  }

  void sweep(const std::function<void(std::deque<Step>&)>& body) {
    const auto run = [&](std::deque<Step>& steps) {
      for (Step& step : steps) define_results(step.emitter, layout_.width);
      body(steps);
    };
    if (layout_.in_registers) return run(held_);
    source_.line("CAM_NO_UNROLL");
    source_.line("for (auto start = first; start < {}; start += {}) {{", source_.index(ir::element_count(inner_)),
                 layout_.steps * layout_.members() * parts_);
    std::deque<Step> steps = declare_steps("start");
    run(steps);
    source_.line("}}");
  }

  void accumulate(int pass, std::deque<Step>& steps) {
    std::vector<ExprId> operands;
    for (const ExprId id : passes_[pass]) operands.push_back(region_.exprs[id].arguments[0]);
    load_for(steps, operands);
    for (Step& step : steps) {
      for (const ExprId id : passes_[pass]) {
        const Expr& expr = region_.exprs[id];
        const Lanes lanes = step.emitter.value(expr.arguments[0]);
        source_.line("if ({}) {{", step.valid);
        for (int lane = 0; lane < layout_.width; ++lane) {
          const std::string place =
              layout_.across_rows ? step.vector : str("{} * {} + {}", step.vector, layout_.width, lane);
          source_.line("totals_{}.of_{}.at[{}].add({}{});", pass, id, layout_.across_rows ? lane : 0, lanes[lane],
                       gives_place(expr) ? ", " + place : "");
        }
        source_.line("}}");
      }
    }
  }

  std::string parts_of(int pass) {
    return str("(reinterpret_cast<Totals{}*>({}) + row * {}LL)", pass,
               source_.pointer(scratch_buffer(pass), DataType::kU8), layout_.parts);
  }

  void gather_parts(int pass) {
    source_.line("for (int other = member; has_row && other < {}; other += {}) {{", layout_.parts, layout_.members());
    source_.line("totals_{}.merge({}[other]);", pass, parts_of(pass));
    source_.line("}}");
  }

  int reserve_shared(int bytes) {
    return std::exchange(shared_bytes_, shared_bytes_ + static_cast<int>(round_up(bytes, 16)));
  }

  void combine(int pass) {
    const int rows_per_warp = std::clamp(32 / layout_.low, 1, layout_.rows);
    const int slots = layout_.threads() / 32 * rows_per_warp;
    source_.line("Team::combine(totals_{}, shared_memory() + {});", pass,
                 reserve_shared(slots > layout_.rows ? slots * totals_bytes(pass) : 0));
    if (layout_.split == Split::kCluster) {
      if (pass == 0) source_.line("cluster_wait();");
      source_.line("exchange<Team, {0}, {1}>(totals_{2}, {2}, shared_memory() + {3});", layout_.rows, parts_, pass,
                   reserve_shared(layout_.rows * parts_ * totals_bytes(pass)));
    }
    for (const ExprId id : passes_[pass]) {
      for (int lane = 0; lane < totals_per_reduction(); ++lane) {
        results_[id].push_back(str("totals_{}.of_{}.at[{}].result()", pass, id, lane));
      }
    }
  }

  void store_inner(std::deque<Step>& steps) {
    std::vector<lower::Store> stores;
    std::vector<ExprId> values;
    for (const lower::Store& store : region_.stores) {
      if (!is_stored_at_inner_points(region_, store)) continue;
      stores.push_back(store);
      values.push_back(store.value);
    }
    load_for(steps, values);
    for (Step& step : steps) {
      for (const ExprId id : values) step.emitter.value(id);
      for (const lower::Store& store : stores) step.emitter.store(store);
    }
  }

  void store_outer() {
    source_.line("if (has_row && first == 0) {{");
    std::vector<Dim> place = row_;
    place.resize(region_.axes.size());
    const int width = totals_per_reduction();
    Emitter emitter(source_, region_, {std::move(place), region_.outer_axes() - 1, width});
    define_results(emitter, width);
    // The first thread's first vector is at these very points, and may already have loaded what the stores need.
    if (layout_.loads_first && ir::element_count(inner_).range().min > 0) {
      for (const ExprId id : independent_loads()) {
        const Lanes& lanes = held_[0].emitter.value(id);
        emitter.define(id, {lanes.begin(), lanes.begin() + width});
      }
    }
    for (const lower::Store& store : region_.stores) {
      if (!is_stored_at_inner_points(region_, store)) emitter.store(store);
    }
    source_.line("}}");
  }

  const Region& region_;
  const std::vector<lower::Buffer>& buffers_;
  const RowLayout& layout_;
  std::vector<Pass> passes_;
  Shape outer_, inner_;  // In vectors.
  bool has_wide_places_;
  int parts_ = 1;
  int shared_bytes_ = 0;
  KernelSource source_;
  std::vector<Dim> row_;
  std::deque<Step> held_;
  std::map<ExprId, Lanes> results_;
};

}  // namespace

std::vector<Pass> passes_of(const Region& region) {
  std::vector<Pass> passes;
  std::vector<size_t> passes_needed(region.exprs.size());
  for (ExprId id = 0; id < std::ssize(region.exprs); ++id) {
    size_t& needed = passes_needed[id];
    for (const ExprId operand : operands_of(region, id)) needed = std::max(needed, passes_needed[operand]);
    if (region.exprs[id].kind != Expr::Kind::kReduce) continue;
    passes.resize(std::max(passes.size(), ++needed));
    passes[needed - 1].push_back(id);
  }
  return passes;
}

bool is_stored_at_inner_points(const Region& region, const lower::Store& store) {
  for (int axis = region.outer_axes(); axis < std::ssize(region.axes); ++axis) {
    if (store.offset.uses_variable(axis)) return true;
  }
  return false;
}

void describe_reduction(const Region& region, const std::vector<lower::Buffer>& buffers, const RowLayout& layout,
                        Candidate& candidate) {
  const int last_stage = layout.split == Split::kLaunches ? static_cast<int>(passes_of(region).size()) : 0;
  for (int stage = 0; stage <= last_stage; ++stage) {
    ReductionWriter writer(region, buffers, layout);
    candidate.launches.push_back(writer.write(stage));
    if (stage < last_stage) candidate.scratch_bytes.push_back(writer.scratch_bytes(stage));
  }
}

}  // namespace cam::cuda
