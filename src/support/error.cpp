#include "despina/error.h"

namespace despina {

void internal_error(std::string_view what, std::source_location where) {
  const std::string_view path = where.file_name();
  const std::string file(path.substr(path.rfind('/') + 1));
  throw InternalError("internal error in Despina (" + file + ":" + std::to_string(where.line()) +
                      "): " + std::string(what));
}

}  // namespace despina
