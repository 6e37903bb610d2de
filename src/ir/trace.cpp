#include "ir/trace.h"

#include <cstdio>
#include <string>

#include "despina/ir/text.h"
#include "despina/ir/verify.h"
#include "support/environment.h"

namespace despina::ir {

bool is_traced(std::string_view pass) {
  static const std::string asked = "," + support::environment("DESPINA_PRINT_AFTER") + ",";
  if (asked == ",,") return false;
  return asked == ",all," || asked.find("," + std::string(pass) + ",") != std::string::npos;
}

void print_trace(std::string_view pass, std::string_view text) {
  const std::string whole = "; after " + std::string(pass) + "\n" + std::string(text) + "\n";
  std::fputs(whole.c_str(), stderr);
}

void after_pass(std::string_view pass, const Function& function) {
  static const bool verifies = support::environment_flag("DESPINA_VERIFY");
  if (is_traced(pass)) print_trace(pass, print(function));
  if (verifies) verify(function, pass);
}

}  // namespace despina::ir
