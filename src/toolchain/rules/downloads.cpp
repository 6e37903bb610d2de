// What a build of upstream Triton would fetch, and whether it could.

#include "toolchain/rules/rules.h"

namespace despina::toolchain {
namespace {

void report_all(const Facts& facts, Report& report, Availability availability,
                std::string_view verdict, const std::string& fix) {
  for (const Download& download : facts.downloads) {
    if (download.availability != availability) continue;
    report.add(Severity::kError,
               concat({download.name, " for ", join(download.platforms, ", "), " is ", verdict,
                       ": ", download.location, " ", download.evidence}),
               {download.location}, fix);
  }
}

}  // namespace

void rules::build_downloads(const Facts& facts, Report& report) {
  for (const Download& download : facts.downloads) {
    const std::string fetches =
        concat({"the build fetches ", download.name, " from ", download.url});
    if (download.switched_off_by.empty()) {
      report.add(Severity::kInfo,
                 fetches + ", and `pins env` cannot switch that off in this version",
                 {download.url}, download.workaround);
    } else {
      report.add(Severity::kInfo, fetches, {download.url},
                 concat({"`pins env` switches it off with ", download.switched_off_by, "."}));
    }
  }
}

void rules::missing_artifact(const Facts& facts, Report& report) {
  report_all(
      facts, report, Availability::kMissing, "missing",
      "Build it yourself and put it in a mirror, or use a platform or a commit that has it.");
}

void rules::forbidden_artifact(const Facts& facts, Report& report) {
  report_all(facts, report, Availability::kForbidden, "forbidden",
             "Get access to it, or use another --mirror.");
}

void rules::retired_artifact(const Facts& facts, Report& report) {
  const std::string fix =
      "Build with `pins fetch` and `pins env`, which do not use that store, or update the "
      "checkout.";
  report_all(facts, report, Availability::kRetired, "in a retired store", fix);
  for (const Download& download : facts.downloads) {
    if (!download.store_is_retired || download.availability == Availability::kRetired) continue;
    report.add(
        Severity::kInfo,
        concat({"the checkout names a retired store, so a plain build fails at ", download.url}),
        {download.url}, fix);
  }
}

void rules::unreachable_artifact(const Facts& facts, Report& report) {
  report_all(facts, report, Availability::kUnreachable, "unreachable",
             "Check the network and the proxy, then try again.");
}

}  // namespace despina::toolchain
