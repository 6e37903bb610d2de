#include "support/environment.h"

#include <cctype>
#include <cstdlib>

namespace despina::support {

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool environment_flag(const char* name) {
  std::string value = environment(name);
  for (char& letter : value) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return value == "1" || value == "on" || value == "true" || value == "y" || value == "yes";
}

}  // namespace despina::support
