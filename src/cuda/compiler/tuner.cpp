#include "cuda/compiler/tuner.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/error.h"
#include "base/hash.h"
#include "base/parallel.h"
#include "cuda/compiler/groups.h"
#include "cuda/compiler/rematch.h"
#include "cuda/compiler/typical_places.h"
#include "cuda/settled.h"
#include "cuda/tactics/tactic.h"
#include "cuda/tactics/token_order.h"
#include "lower/flow_runner.h"
#include "lower/kernel_info.h"

namespace cam::cuda {
namespace {

constexpr int64_t kAmpleWorkspace = int64_t{1} << 40;
struct Effort {
  // At the typical shape. Other shapes get half as many.
  int anchored_candidates, other_candidates;
  // Shapes for each region. Anchored regions also share out `spare_samples`, so a model with few kinds gets more.
  size_t anchored_samples, other_samples, spare_samples;
  double worst_estimate;  // As a multiple of the best. Candidates beyond it are not worth compiling.
  int64_t modules;        // To compile for each profile, beyond one for each kind of region.
};

// By optimisation level. Level 0 times nothing, but looks as far as the default level for timings in the cache.
constexpr std::array<Effort, 6> kEfforts = {{{6, 3, 3, 4, 135, 2, 200},
                                             {2, 1, 3, 2, 20, 1.5, 40},
                                             {4, 2, 3, 3, 40, 1.5, 100},
                                             {6, 3, 3, 4, 135, 2, 200},
                                             {16, 8, 8, 6, 135, 4, 600},
                                             {40, 40, 18, 8, 0, 100, 10000}}};
constexpr size_t kMostSamples = 18;

// A model whose roofline is shorter than this gets a smaller part of the modules, down to the least part.
constexpr double kFullBudgetUs = 10;
constexpr double kLeastBudgetPart = 0.1;
// Each further kind of region takes its own time to compile, and so costs a part of them, up to a half in all.
constexpr double kFreeKinds = 20;
constexpr double kPartForEachKind = 1.0 / 200;
// At shapes other than the typical one, this many are priced, in case one of them is wanted already.
constexpr int kPricedElsewhere = 12;
constexpr int kAllCandidates = 400;

std::optional<Preset> preset_for(const lower::Region& region, const std::vector<lower::Buffer>& buffers,
                                 const ir::Bindings& symbols) {
  std::optional<Preset> spans = typical_spans(region, buffers, symbols);
  return spans ? std::move(spans) : typical_places(region, buffers, symbols);
}

// How a row's summaries are shared out among its columns depends on the width of a tile.
std::vector<BufferId> comparable_results(const lower::Region& region) {
  std::vector<BufferId> written = lower::buffers_written(region);
  if (region.anchor && region.anchor->summary_store >= 0)
    std::erase(written, region.stores[region.anchor->summary_store].buffer);
  return written;
}

bool is_heavy(const lower::Region& region) { return region.anchor || !region.stages.empty() || region.inner_axes > 1; }

class Tuner {
 public:
  Tuner(const ir::Graph& graph, const lower::Schedule& schedule, const Tuning& tuning)
      : graph_(graph),
        schedule_(schedule),
        tuning_(tuning),
        log_(tuning.options.log),
        effort_(kEfforts[std::clamp(tuning.options.optimization_level, 0, 5)]),
        sampler_(graph, schedule.flow),
        gpu_(timed_gpu()) {}

  std::vector<std::vector<Choice>> choose() {
    std::vector<std::vector<Choice>> choices;
    list_members(choices);
    in_parallel(members_, [&](Member& member) { identify(member); });
    form_groups();
    in_parallel(groups_, [&](Group& group) { open_contests(group); });
    std::vector<Tournament*> tournaments;
    for (Group& group : groups_) tournaments.push_back(&group);
    spend_budget(tournaments, tuning_.switches.module_budget.value_or(module_budget()) / tuning_.programs);
    time_all();
    pick_winners();
    for (Group& group : groups_) invite_guests(group);
    time_all();
    compile_winners();
    for (Group& group : groups_) hold_rematch(group);
    compile_winners();
    for (const Group& group : groups_) {
      report(group);
      hand_out(group);
    }
    return choices;
  }

 private:
  template <class Item, class Work>
  void in_parallel(std::vector<Item>& items, const Work& work) const {
    parallel_for(std::ssize(items), tuning_.options.threads, [&](int64_t index) { work(items[index]); });
  }

  // With no GPU to time on, another card of the architecture is a better guide than the cost model.
  TimedGpu timed_gpu() const {
    const TimedGpu own{tuning_.target.instruction_set, tuning_.target.sm_count};
    const std::vector<TimedGpu> known = tuning_.timings.gpus();
    if (tuning_.bench != nullptr || std::ranges::find(known, own) != known.end()) return own;
    const auto other = std::ranges::find(known, own.architecture, &TimedGpu::architecture);
    return other != known.end() ? *other : own;
  }

  std::string describe(const Group& group) const {
    const lower::Region& region = *group.leader().region;
    return str("{} of {}", lower::name_of(region), ir::describe(graph_, region.origin));
  }

  // ---- Proposing

  void list_members(std::vector<std::vector<Choice>>& choices) {
    const lower::Flow& flow = schedule_.flow;
    std::set<BufferId> read;
    choices.resize(schedule_.segments.size());
    for (int32_t segment = 0; segment < std::ssize(choices); ++segment) {
      const bool is_nested = std::ranges::none_of(flow.steps, [&](const lower::Step& step) {
        return step.kind == lower::Step::Kind::kSegment && step.segment == segment;
      });
      choices[segment].resize(schedule_.segments[segment].size());
      for (size_t k = 0; k < choices[segment].size(); ++k) {
        const lower::Region& region = schedule_.segments[segment][k];
        if (region.anchor && region.anchor->op.is<ir::Custom>() && !orders_tokens(region)) continue;
        members_.push_back({&region, &choices[segment][k], segment, segment == flow.setup, is_nested});
        if (segment != flow.setup) std::ranges::copy(lower::buffers_read(region), std::inserter(read, read.end()));
      }
    }
    int64_t weight_bytes = 0;
    int64_t all_bytes = 0;
    for (const BufferId id : read) {
      const int64_t bytes = buffer_bytes(flow.buffers[id], sampler_.typical());
      weight_bytes += is_settled(flow.buffers, id) ? bytes : 0;
      all_bytes += std::min(bytes, tuning_.target.l2_bytes);
    }
    // Activations need room too, and a large L2 keeps some lines in both of its halves.
    cold_weights_ = weight_bytes > tuning_.target.l2_bytes / 2 && all_bytes > tuning_.target.l2_bytes * 3 / 4;
  }

  // At the largest shapes, or where there are none, at the typical ones.
  void keep_within_limit(const lower::Region& region, std::vector<Candidate>& candidates) const {
    const auto scratch = [&](const Candidate& candidate) {
      int64_t bytes = 0;
      for (const Dim& part : candidate.scratch_bytes)
        bytes += part.range().max < kAmpleWorkspace ? part.range().max : part.evaluate(sampler_.typical());
      return bytes;
    };
    if (candidates.empty()) return;
    const int64_t limit = tuning_.options.workspace_limit;
    if (const int64_t least = scratch(*std::ranges::min_element(candidates, {}, scratch)); least > limit) {
      fail(ErrorKind::kInvalidArgument, "{} needs {} bytes of workspace, and the limit is {}; raise it",
           ir::describe(graph_, region.origin), least, limit);
    }
    std::erase_if(candidates, [&](const Candidate& candidate) { return scratch(candidate) > limit; });
  }

  std::vector<Candidate> ask(const lower::Region& region, const ir::Bindings& symbols, int wanted) const {
    const std::vector<std::string>& forced = tuning_.switches.tactics;
    const bool has_limit = tuning_.options.workspace_limit < kAmpleWorkspace;
    std::vector<Candidate> candidates = propose({.region = region,
                                                 .buffers = schedule_.flow.buffers,
                                                 .target = tuning_.target,
                                                 .symbols = symbols,
                                                 .allow_tf32 = tuning_.options.allow_tf32,
                                                 .wanted = forced.empty() && !has_limit ? wanted : kAllCandidates});
    if (has_limit) keep_within_limit(region, candidates);
    for (const std::string& part : forced) {
      const auto lacks = [&](const Candidate& candidate) { return candidate.tactic.find(part) == std::string::npos; };
      if (std::ranges::all_of(candidates, lacks)) continue;
      std::erase_if(candidates, lacks);
      break;
    }
    if (candidates.empty()) {
      fail(ErrorKind::kUnsupported, "no GPU kernel can run {}; use the CPU", ir::describe(graph_, region.origin));
    }
    candidates.resize(std::min<size_t>(candidates.size(), wanted));
    return candidates;
  }

  // A candidate says all that a region does, so two regions with the same first candidate can share every other.
  void identify(Member& member) const {
    member.first = ask(*member.region, sampler_.typical(), 1)[0];
    member.buffers = buffers_of(member.first.launches);
    std::erase_if(member.buffers, [](BufferId id) { return id < 0; });
    for (const auto& list : {lower::buffers_read(*member.region), lower::buffers_written(*member.region)}) {
      for (const BufferId id : list) {
        if (std::ranges::find(member.buffers, id) == member.buffers.end()) member.buffers.push_back(id);
      }
    }
    std::string text = str("{} {} {}", member.is_setup, member.is_nested, fingerprint(member.first, member.buffers));
    for (const BufferId id : member.buffers) {
      const lower::Buffer& buffer = schedule_.flow.buffers[id];
      text += str("\n{} {} {}", buffer.is_constant(), buffer.type, buffer.count);
      if (!buffer.is_constant() && is_settled(schedule_.flow.buffers, id)) text += " given";
    }
    member.key = digest(text);
  }

  // A key spells sizes by their symbols' names, which the copies of an unrolled or inlined node share.
  std::vector<uint64_t> sizes_of(const Member& member) const {
    std::vector<uint64_t> hashes;
    for (const Launch& launch : member.first.launches) {
      for (const Dim& dim : dims_of(launch)) hashes.push_back(dim.hash());
    }
    for (const BufferId id : member.buffers) hashes.push_back(schedule_.flow.buffers[id].count.hash());
    return hashes;
  }

  void form_groups() {
    std::map<std::pair<std::string, std::vector<uint64_t>>, size_t> places;
    for (Member& member : members_) {
      const auto [place, is_new] = places.try_emplace({member.key, sizes_of(member)}, groups_.size());
      if (is_new) groups_.emplace_back();
      Group& group = groups_[place->second];
      group.members.push_back(&member);
      group.regions = std::ssize(group.members);
    }
    for (Group& group : groups_) {
      for (Member* member : group.members) member->group = &group;
    }
    for (size_t k = 1; k < members_.size(); ++k) {
      if (members_[k - 1].segment != members_[k].segment) continue;
      members_[k - 1].after = &members_[k];
      members_[k].before = &members_[k - 1];
    }
  }

  size_t anchored_samples() const {
    const size_t kinds =
        std::ranges::count_if(groups_, [](const Group& group) { return is_heavy(*group.leader().region); });
    return std::min(effort_.anchored_samples + effort_.spare_samples / kinds, kMostSamples);
  }

  void open_contests(Group& group) const {
    const Member& leader = group.leader();
    const lower::Region& region = *leader.region;
    std::vector<Dim> dims = region.axes;
    for (const Launch& launch : leader.first.launches) std::ranges::copy(dims_of(launch), std::back_inserter(dims));
    for (const BufferId id : leader.buffers) dims.push_back(schedule_.flow.buffers[id].count);
    group.symbols = sampler_.symbols_in(dims);

    const int wanted = leader.is_setup ? 1 : is_heavy(region) ? effort_.anchored_candidates : effort_.other_candidates;
    const size_t samples = is_heavy(region) ? anchored_samples() : effort_.other_samples;
    for (Sample& sample : sampler_.choose(region, group.symbols, samples)) {
      // A branch may be taken for only some shapes.
      if (leader.is_setup || (leader.is_nested && !group.symbols.empty())) sample.is_runnable = false;
      const bool is_typical = group.contests.empty();
      Contest& contest = group.contests.emplace_back(Contest{std::move(sample)});
      contest.most_entrants = is_typical ? wanted : (wanted + 1) / 2;
      rank(group, contest, is_typical ? wanted : std::max(kPricedElsewhere, wanted / 2), effort_.worst_estimate);
    }
  }

  int64_t module_budget() const {
    double roofline_us = 0;
    double kinds = 0;
    for (const Group& group : groups_) {
      if (group.leader().is_setup) continue;
      ++kinds;
      const auto largest = std::ranges::max_element(group.contests, {}, [](const Contest& c) { return c.sample.size; });
      const auto at_largest = [&](const Dim& dim) {
        return static_cast<double>(group.regions * dim.evaluate(largest->sample.symbols));
      };
      roofline_us +=
          std::max(at_largest(lower::flop_count(*group.leader().region)) / tuning_.target.fp16_flops_per_us,
                   at_largest(lower::bytes_moved(*group.leader().region)) / tuning_.target.memory_bytes_per_us);
    }
    const double part_left = std::clamp(1 - (kinds - kFreeKinds) * kPartForEachKind, 0.5, 1.0);
    return std::llround(static_cast<double>(effort_.modules) * part_left *
                        std::clamp(roofline_us / kFullBudgetUs, kLeastBudgetPart, 1.0));
  }

  // Appends the cost model's best candidates that the contest lacks.
  void rank(Group& group, Contest& contest, int wanted, double worst_estimate) const {
    std::vector<Candidate> candidates = ask(*group.leader().region, contest.sample.symbols, wanted);
    const double limit_us = candidates[0].estimate_us * worst_estimate;
    for (size_t k = 0; k < candidates.size() && (k == 0 || candidates[k].estimate_us <= limit_us); ++k) {
      const double estimate_us = std::max(candidates[k].estimate_us, 1e-3);
      const std::string name =
          str("{} #{}", candidates[k].tactic, digest(fingerprint(candidates[k], group.leader().buffers)).substr(0, 8));
      const auto known = std::ranges::find(group.options, name, &Option::name);
      Option* option =
          known != group.options.end() ? &*known : &group.options.emplace_back(Option{std::move(candidates[k]), name});
      if (std::ranges::find(contest.entries, option, &Entry::option) == contest.entries.end()) {
        contest.entries.push_back({option, estimate_us});
      }
    }
  }

  // ---- Compiling

  std::string why_unusable(const Group& group, const Candidate& candidate) const {
    for (const Launch& launch : candidate.launches) {
      const CompiledModule& module = tuning_.modules[launch.module];
      if (module.cubin.empty()) return "it does not compile:\n" + module.log;
      if (std::string limit = broken_limit(launch, tuning_.target); !limit.empty()) return limit;
    }
    // At the ends of the range, a candidate that breaks a limit must give way, unless every other does too.
    if (std::string limit = limit_broken_at_an_end(group, candidate); !limit.empty()) {
      const auto fits = [&](const Option& other) { return limit_broken_at_an_end(group, other.candidate).empty(); };
      if (std::ranges::any_of(group.options, fits)) return "at an end of its range, " + limit;
    }
    return "";
  }

  std::string limit_broken_at_an_end(const Group& group, const Candidate& candidate) const {
    for (const ir::Bindings& symbols : sampler_.ends(group.symbols)) {
      for (const Launch& launch : candidate.launches) {
        if (std::string limit = broken_limit(launch, symbols); !limit.empty()) return limit;
      }
    }
    return "";
  }

  void drop(const Group& group, Option& option, std::string_view reason) const {
    if (std::exchange(option.is_dropped, true)) return;
    log_.write(Severity::kWarning, "{} is not used for {}: {}", option.candidate.tactic, describe(group), reason);
  }

  using Need = std::pair<const Group*, Option*>;

  // Drops those that are unusable, and gives whether there was any.
  bool compile(const std::vector<Need>& needs) const {
    std::vector<Candidate*> candidates;
    candidates.reserve(needs.size());
    for (const auto& [group, option] : needs) candidates.push_back(&option->candidate);
    tuning_.modules.compile(candidates);
    bool dropped = false;
    for (const auto& [group, option] : needs) {
      const std::string reason = why_unusable(*group, option->candidate);
      if (!reason.empty()) drop(*group, *option, reason);
      dropped |= !reason.empty();
    }
    return dropped;
  }

  // ---- Timing

  std::string timing_key(const Group& group, const Contest& contest) const {
    std::string text = str("{} {}", group.leader().key, cold_weights_);
    for (const ir::SymbolId id : group.symbols) text += str(" {}", contest.sample.symbols[id]);
    return digest(text);
  }

  // Takes what the cache knows, and gives whether there is more to time.
  bool recall(const Group& group, Contest& contest) const {
    if (const std::vector<Timing>* timings = tuning_.timings.find(gpu_, timing_key(group, contest))) {
      for (Entry& entry : contest.entries) {
        const auto timing = std::ranges::find(*timings, entry.option->name, &Timing::tactic);
        if (timing == timings->end() || entry.role == Role::kReserve) continue;
        entry.measured_us = timing->microseconds;
        entry.option->is_dropped |= timing->microseconds < 0;
      }
    }
    const auto is_untimed = [](const Entry& entry) { return is_live(entry) && entry.measured_us == 0; };
    return tuning_.bench != nullptr && contest.sample.is_runnable &&
           std::ranges::count_if(contest.entries, is_live) > 1 && std::ranges::any_of(contest.entries, is_untimed);
  }

  // The untimed entries, and one whose output is known to be right.
  static std::vector<Entry*> entries_to_run(Contest& contest) {
    std::vector<Entry*> entries;
    bool has_reference = false;
    for (Entry& entry : contest.entries) {
      if (!is_live(entry) || (entry.measured_us != 0 && std::exchange(has_reference, true))) continue;
      entries.push_back(&entry);
    }
    return entries;
  }

  std::vector<Measurement> measure(const Group& group, const Trial& trial) const {
    try {
      return tuning_.bench->measure(trial);
    } catch (const Error& error) {
      fail(error.kind(), "timing {}: {}", describe(group), error.what());
    }
  }

  void time(const Group& group, Contest& contest) const {
    const std::vector<Entry*> entries = entries_to_run(contest);
    if (entries.empty()) return;
    std::vector<const Candidate*> candidates(entries.size());
    std::ranges::transform(entries, candidates.begin(), [](Entry* entry) { return &entry->option->candidate; });
    const std::vector<BufferId> written = comparable_results(*group.leader().region);
    const std::vector<Measurement> measurements =
        measure(group, {schedule_.flow.buffers, written, contest.sample.symbols, candidates, cold_weights_,
                        lengths_of(*group.leader().region),
                        preset_for(*group.leader().region, schedule_.flow.buffers, contest.sample.symbols)});
    if (measurements.empty()) return;

    const std::string key = timing_key(group, contest);
    const std::vector<Timing>* known = tuning_.timings.find(gpu_, key);
    std::vector<Timing> timings = known != nullptr ? *known : std::vector<Timing>();
    for (size_t k = 0; k < entries.size(); ++k) {
      const Measurement& measurement = measurements[k];
      if (entries[k]->measured_us != 0) continue;
      if (!measurement.failure.empty()) drop(group, *entries[k]->option, measurement.failure);
      timings.push_back({entries[k]->option->name, measurement.failure.empty() ? measurement.microseconds : -1});
    }
    // Choices are made from what the cache holds, so that a later build with that cache makes the same ones.
    tuning_.timings.put(gpu_, key, std::move(timings));
    recall(group, contest);
  }

  void time_all() {
    std::vector<std::pair<const Group*, Contest*>> due;
    std::vector<Need> needs;
    for (Group& group : groups_) {
      for (Contest& contest : group.contests) recall(group, contest);
      for (Contest& contest : group.contests) {
        if (!recall(group, contest)) continue;
        due.emplace_back(&group, &contest);
        for (const Entry* entry : entries_to_run(contest)) needs.emplace_back(&group, entry->option);
      }
    }
    compile(needs);
    int64_t done = 0;
    for (const auto& [group, contest] : due) {
      time(*group, *contest);
      log_.progress("Timing kernels", ++done, std::ssize(due));
    }
  }

  // Nothing if a rival does not compile, or the GPU lacks the memory.
  std::vector<Timing> time(const Group& group, const Rematch& rematch) const {
    std::vector<Need> needs;
    needs.reserve(rematch.options.size());
    for (Option* option : rematch.options) needs.emplace_back(&group, option);
    if (compile(needs)) return {};
    const std::vector<Candidate> rows = rematch.rows();
    std::vector<const Candidate*> candidates(rows.size());
    std::ranges::transform(rows, candidates.begin(), [](const Candidate& row) { return &row; });
    const Trial trial{schedule_.flow.buffers, {}, group.contests[0].sample.symbols, candidates, cold_weights_};
    std::vector<Timing> timings;
    for (const Measurement& each : measure(group, trial))
      timings.push_back({rematch.options[timings.size()]->name, each.failure.empty() ? each.microseconds : -1});
    return timings;
  }

  void hold_rematch(Group& group) const {
    const std::optional<Rematch> rematch = rematch_for(group, schedule_.flow.buffers, tuning_.target);
    if (!rematch) return;
    Contest& contest = group.contests[0];
    const std::string key = digest(timing_key(group, contest) + rematch->description());
    if (tuning_.bench != nullptr && tuning_.timings.find(gpu_, key) == nullptr) {
      if (std::vector<Timing> timings = time(group, *rematch); !timings.empty())
        tuning_.timings.put(gpu_, key, std::move(timings));
    }
    if (const std::vector<Timing>* timings = tuning_.timings.find(gpu_, key))
      contest.winner = contest.best_in_company = rematch->winner(contest, *timings);
  }

  // ---- Choosing

  void pick_winners() {
    for (Group& group : groups_) {
      for (Contest& contest : group.contests) {
        if (best_of(contest) == nullptr) rank(group, contest, kAllCandidates, HUGE_VAL);
        contest.winner = best_of(contest);
        if (contest.winner == nullptr) {
          fail(ErrorKind::kInternal, "every GPU kernel for {} failed; the warnings say why", describe(group));
        }
      }
    }
  }

  // Leaves every contest with a winner that compiles.
  void compile_winners() {
    std::vector<Need> winners;
    do {
      winners.clear();
      pick_winners();
      for (Group& group : groups_) {
        keep_best_winners(group);
        for (Option* option : distinct_winners(group)) winners.emplace_back(&group, option);
      }
    } while (compile(winners));
  }

  std::string describe_entry(const Contest& contest, const Entry& entry) const {
    const Candidate& candidate = entry.option->candidate;
    std::string line = str("\n  {} {:<44} estimate {:8.2f} us", entry.option == contest.winner ? '*' : ' ',
                           candidate.tactic, entry.estimate_us);
    if (entry.measured_us > 0) line += str("  measured {:8.2f} us", entry.measured_us);
    for (const Launch& launch : candidate.launches) {
      if (launch.module < 0) continue;
      const AssemblerReport& report = tuning_.modules[launch.module].report;
      line += str("  {} registers{}{}", report.registers, report.defects().empty() ? "" : ", ", report.defects());
    }
    return entry.option->is_dropped ? line + "  dropped" : line;
  }

  void report(const Group& group) const {
    if (!log_.on_message || group.leader().is_setup) return;
    const lower::Region& region = *group.leader().region;
    for (const Contest& contest : group.contests) {
      const ir::Bindings& symbols = contest.sample.symbols;
      std::string text = str("tune {} x{}", describe(group), group.members.size());
      for (const ir::SymbolId id : group.symbols) text += str(" {}={}", graph_.symbols[id].name, symbols[id]);
      text += str(": [{}]", join(ir::evaluate(region.axes, symbols), ","));
      for (const lower::View& view : region.anchor ? region.anchor->operands() : std::vector<lower::View>()) {
        text += str(" {}[{}]", short_name(view.type), join(ir::evaluate(view.shape, symbols), ","));
      }
      text += str(" flops={} bytes={}", lower::flop_count(region).evaluate(symbols),
                  lower::bytes_moved(region).evaluate(symbols));
      for (const Entry& entry : contest.entries) {
        if (entry.role != Role::kReserve || entry.option == contest.winner) text += describe_entry(contest, entry);
      }
      log_.write(Severity::kVerbose, "{}", text);
    }
  }

  const ir::Graph& graph_;
  const lower::Schedule& schedule_;
  const Tuning& tuning_;
  const Log& log_;
  const Effort effort_;
  const Sampler sampler_;
  const TimedGpu gpu_;
  bool cold_weights_ = false;
  std::vector<Member> members_;
  std::vector<Group> groups_;
};

}  // namespace

std::vector<std::vector<Choice>> choose_kernels(const ir::Graph& graph, const lower::Schedule& schedule,
                                                const Tuning& tuning) {
  return Tuner(graph, schedule, tuning).choose();
}

std::string fingerprint(const Candidate& candidate, std::span<const BufferId> buffers) {
  std::string text = join(candidate.scratch_bytes);
  for (const Launch& launch : candidate.launches) {
    text += str("\n{} {} {} {} [{}] [{}]", source_digest(launch.source), launch.entry, launch.threads,
                launch.shared_bytes, join(launch.cluster), join(dims_of(launch)));
    for (const Argument& argument : launch.arguments) {
      text += str(" {}", static_cast<int>(argument.kind));
      if (!argument.names_buffer()) continue;
      const TensorMap& map = argument.map;
      const auto place = std::ranges::find(buffers, argument.buffer) - buffers.begin();
      text += str("@{}", argument.buffer < 0 ? argument.buffer : place);
      if (argument.kind != Argument::Kind::kTensorMap) continue;
      text += str("({} {};{};{};{};{} {})", map.type, map.swizzle_bytes, join(map.box), join(map.steps),
                  join(map.lower_corner), join(map.upper_corner), map.pixels);
    }
  }
  return text;
}

}  // namespace cam::cuda
