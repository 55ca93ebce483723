#include "cuda/tactics/streamed_source.h"

#include <algorithm>
#include <bit>
#include <deque>

#include "cuda/codegen/loop_nest.h"

namespace cam::cuda {
namespace {

using lower::Expr;
using lower::Region;

constexpr int64_t kMostHeldOctets = 4;  // Of the rows that are being normalised, in one thread's registers.

// ---- The norm

// One thread's eight elements of one row.
struct Part {
  int row;
  std::string octet, is_inside;
  Emitter emitter;
};

void emit_sum(KernelSource& source, std::deque<Part>& parts, int rows, ExprId id, const Expr& reduction) {
  std::vector<std::string> sums(rows, "0.0f");
  for (Part& part : parts) {
    const std::string terms = join(part.emitter.value(reduction.arguments[0]), " + ");
    sums[part.row] += str(" + ({} ? {} : 0.0f)", part.is_inside, terms);
  }
  const std::string name = source.fresh_name("sums");
  source.line("float {}[] = {{{}}};", name, join(sums));
  source.line("add_up({});", name);
  for (Part& part : parts) part.emitter.define(id, Lanes(8, str("{}[{}]", name, part.row)));
}

// ---- What follows the sums

struct Stage {
  const Region* region;
  Emitter emitter;
  std::vector<std::pair<ExprId, std::string>> handed;  // Loads of the product's result, with the slots that hold them.
  std::string follows;                                 // Of a follower: whether the thread has points in it.
};

class Finisher {
 public:
  Finisher(KernelSource& source, const StreamedForm& form)
      : source_(source),
        form_(form),
        row_(source.variable("row", form.product.rows)),
        column_(source.variable("column", form.product.columns)) {}

  void emit() {
    source_.line("CAM_DEVICE auto make_finish(const Params& p, int row, int column, int slot, bool live) {{");
    add_stage(*form_.region, {.axes = {row_, column_}, .valid = form_.twin ? "live && slot < 8" : "live"}, {});
    if (form_.twin) {
      add_stage(*form_.twin_region, {.axes = {row_, column_}, .valid = "live && slot >= 8"},
                [](const Dim&) { return "slot % 8"; });
    }
    for (const Follower& follower : form_.followers) add_follower(follower);
    source_.line("return [=, &p](float sum, float* handed) __attribute__((always_inline)) {{");
    for (Stage& stage : stages_) finish(stage);
    source_.line("}};");
    source_.line("}}");
  }

 private:
  using SlotOf = std::function<std::string(const Dim& offset)>;

  // Whatever it reads besides the sums is loaded here, while they are still being added up.
  void add_stage(const Region& region, Points points, const SlotOf& slot_of) {
    Stage& stage = stages_.emplace_back(Stage{&region, Emitter(source_, region, std::move(points))});
    std::vector<bool> waits(region.exprs.size());
    for (ExprId id = 0; id < std::ssize(region.exprs); ++id) {
      const Expr& expr = region.exprs[id];
      const bool is_load = expr.kind == Expr::Kind::kLoad;
      const bool is_handed = is_load && slot_of && expr.buffer == form_.region->stores[0].buffer;
      if (is_handed) stage.handed.emplace_back(id, slot_of(expr.index));
      waits[id] = is_handed || expr.kind == Expr::Kind::kAnchor ||
                  std::ranges::any_of(operands_of(region, id), [&](ExprId operand) { return bool{waits[operand]}; });
      if (!waits[id] && (is_load || expr.kind == Expr::Kind::kBindIndex)) stage.emitter.value(id);
    }
  }

  // Gives the condition under which the thread's column has points, and sets their coordinates.
  std::string place_in_columns(const Follower& follower, std::vector<Dim>& point) {
    const Shape& axes = follower.region.axes;
    std::string rest = str("(column - {})", follower.first_column);
    std::string condition = str("live && {} >= 0", rest);
    std::vector<std::string> coordinates;
    for (const auto& [axis, stride] : follower.column_axes) {
      coordinates.push_back(str("{} / {}", rest, stride));
      condition += str(" && {} < {}", coordinates.back(), axes[axis].value());
      rest = str("({} % {})", rest, stride);
    }
    std::string valid = source_.fresh_name("follows");
    source_.line("const bool {} = {} && {} == 0;", valid, condition, rest);
    for (size_t k = 0; k < coordinates.size(); ++k) {
      const int axis = follower.column_axes[k].axis;
      point[axis] = source_.declare(str("{} ? {} : 0", valid, coordinates[k]), axes[axis]);
    }
    return valid;
  }

  void add_follower(const Follower& follower) {
    const Region& region = follower.region;
    std::vector<Dim> point(region.axes.size());
    const std::string valid = place_in_columns(follower, point);
    Shape row_sizes;
    for (const int axis : follower.row_axes) row_sizes.push_back(region.axes[axis]);
    const std::vector<Dim> in_rows = split_index(source_, row_, row_sizes);
    Shape free_sizes;
    for (const int axis : follower.free_axes) free_sizes.push_back(region.axes[axis]);
    for (int64_t number = 0; number < ir::element_count(free_sizes).value(); ++number) {
      for (const int axis : follower.free_axes) point[axis] = number % region.axes[axis].value();
      for (const int axis : follower.row_axes) point[axis] = 0;
      const SlotOf slot_of = [this, in_first_row = point](const Dim& offset) {
        const Dim column = offset.substitute([&](const ir::Atom& atom) {
          return atom.kind == ir::Atom::Kind::kVariable ? std::optional(in_first_row[atom.variable]) : std::nullopt;
        });
        return str("(u32){0} / {1} % 2 * 8 + (u32){0} % 8", source_.index(column), form_.pairing);
      };
      for (size_t k = 0; k < in_rows.size(); ++k) point[follower.row_axes[k]] = in_rows[k];
      // A thread that has no point loads for one in the first column. Followers can then share loads, as of a position.
      add_stage(region, {.axes = point, .defers_faults = true}, slot_of);
      stages_.back().follows = valid;
    }
  }

  void finish(Stage& stage) {
    const Region& region = *stage.region;
    stage.emitter.define_anchor({"sum"});
    for (const auto& [id, slot] : stage.handed) {
      const ExprId guard = region.exprs[id].guard;
      const std::string is_read = guard == lower::kNoExpr ? "true" : stage.emitter.value(guard)[0];
      stage.emitter.define(id, {str("({} ? handed[{}] : 0.0f)", is_read, slot)});
    }
    if (!stage.follows.empty()) {
      source_.line("if ({}) {{", stage.follows);
      stage.emitter.store_all();
      return source_.line("}}");
    }
    if (&region != form_.region || !form_.hands_over()) return stage.emitter.store_all();
    source_.line("handed[slot] = {};", stage.emitter.value(region.stores[0].value)[0]);
    source_.line("sync_warp();");
  }

  KernelSource& source_;
  const StreamedForm& form_;
  Dim row_, column_;
  std::deque<Stage> stages_;
};

}  // namespace

int define_stager(KernelSource& source, const StreamedForm& form, const std::vector<lower::Buffer>& buffers,
                  int threads, int rows) {
  if (!form.norm) {
    source.line("CAM_DEVICE auto make_stager(const Params&) {{ return [](int, auto, auto) {{}}; }}");
    return 0;
  }
  const Region& norm = *form.norm;
  const int64_t octets = form.product.depth / 8;
  const int64_t rounds = ceil_div(octets, threads);
  const int at_once = std::min<int>(rows, std::bit_floor<uint32_t>(std::max<int64_t>(kMostHeldOctets / rounds, 1)));
  std::vector<ExprId> gains = constant_loads(norm, buffers);
  const std::vector<bool> varies = varies_along(norm, 0, 1);
  std::erase_if(gains, [&](ExprId id) { return bool{varies[id]}; });

  source.line("CAM_DEVICE auto make_stager(const Params& p) {{");
  std::deque<Part> early;
  std::vector<Dim> starts;
  for (int64_t round = 0; round < rounds; ++round) {
    const std::string octet = str("(thread_index() + {})", round * threads);
    const std::string is_inside = (round + 1) * threads <= octets ? "true" : str("({} < {})", octet, octets);
    starts.push_back(8 * source.declare(str("{} ? {} : 0", is_inside, octet), octets));
    early.push_back({0, octet, is_inside, Emitter(source, norm, {.axes = {0, starts.back()}, .axis = 1, .width = 8})});
    for (const ExprId id : gains) early.back().emitter.value(id);
  }
  source.line("return [=, &p](int first_row, auto add_up, auto put) __attribute__((always_inline)) {{");
  std::deque<Part> parts;
  for (int own = 0; own < at_once; ++own) {
    const Dim row = source.declare(str("scalar::min<int>(first_row + {}, rows(p) - 1)", own), form.product.rows);
    for (int64_t round = 0; round < rounds; ++round) {
      parts.push_back({own, early[round].octet, early[round].is_inside,
                       Emitter(source, norm, {.axes = {row, starts[round]}, .axis = 1, .width = 8})});
      for (const ExprId id : gains) parts.back().emitter.define(id, early[round].emitter.value(id));
    }
  }
  for (ExprId id = 0; id < std::ssize(norm.exprs); ++id) {
    if (norm.exprs[id].kind == Expr::Kind::kReduce) emit_sum(source, parts, at_once, id, norm.exprs[id]);
  }
  for (Part& part : parts) {
    source.line("if ({}) put({}, {}, {});", part.is_inside, part.row, part.octet, part.emitter.pack(norm.stores[0]));
  }
  source.line("}};");
  source.line("}}");
  return at_once;
}

void define_finish(KernelSource& source, const StreamedForm& form) { Finisher(source, form).emit(); }

}  // namespace cam::cuda
